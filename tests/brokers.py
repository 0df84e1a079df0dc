"""A real Mosquitto on a loopback port, with TLS, passwords and the manual's access rules."""

import csv
import getpass
import re
import socket
import subprocess
import time
from pathlib import Path

from programs import find

from covey.filtering import Broker

MANUAL = Path(__file__).parents[1] / "docs" / "glucose.md"


def until(holds, seconds=90):
    """Wait for something to become true, and return it."""
    end = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.05)
    return found


def written(folder):
    """The whole lines of a fog's reconstruction so far."""
    path = Path(folder) / "reconstructed.csv"
    text = path.read_text("utf-8") if path.exists() else ""
    return list(csv.DictReader(text.split("\n")[:-1]))


def certify(folder, name="broker"):
    """A self-signed certificate for 127.0.0.1."""
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = f"-keyout {name}.key -out {name}.crt -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [find("openssl"), *options.split(), *names.split()],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    return folder / f"{name}.crt"


class Mosquitto:
    """Each user's password is their name and `-secret`."""

    def __init__(self, folder, users, rules=""):
        self.folder, self.process, self._program = folder, None, find("mosquitto")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.url, self.ca = f"mqtts://127.0.0.1:{self.port}", certify(folder)
        (folder / "passwords").write_text("".join(f"{it}:{it}-secret\n" for it in users))
        subprocess.run(["mosquitto_passwd", "-U", folder / "passwords"], check=True)
        manual = re.search(
            r"(?s)```text\n(# /etc/mosquitto/covey.acl.*?)```", MANUAL.read_text("utf-8")
        )
        (folder / "rules").write_text(manual[1] + rules)
        (folder / "settings").write_text(
            f"listener {self.port} 127.0.0.1\ncertfile {self.ca}\nkeyfile {folder}/broker.key\n"
            f"password_file {folder}/passwords\nacl_file {folder}/rules\n"
            f"max_queued_messages 1000000\nset_tcp_nodelay true\nuser {getpass.getuser()}\n"
        )

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = [self._program, "-c", self.folder / "settings"]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        until(self._listens)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def login(self, user):
        return Broker(self.url, user, f"{user}-secret", self.ca)

    def options(self, user):
        (password := self.folder / f"{user}.password").write_text(f"{user}-secret\n")
        return [
            "--broker",
            self.url,
            "--ca",
            self.ca,
            "--username",
            user,
            "--password-file",
            password,
        ]

    def _listens(self):
        assert self.process.poll() is None, "Mosquitto did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
