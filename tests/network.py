"""Servers and devices on loopback: in threads where that is enough, and as real processes."""

import json
import socket
import ssl
import subprocess
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import httpx
from support import COVEY
from torch import nn

import covey
from covey.fleets.network import certificates, protocol

SMOOTH = """
from torch import nn

def make():
    layers = nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 12), nn.Tanh(), nn.Linear(12, 3)
    return nn.Sequential(*layers)
"""


def smooth():
    layers = nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 12), nn.Tanh(), nn.Linear(12, 3)
    return nn.Sequential(*layers)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def background(function, *arguments, **options):
    """On a thread that cannot keep a failed test from ending."""
    future = Future()

    def work():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "It never happened."
        time.sleep(0.02)
    return found


class Net:
    """One run's invitations, in the working directory."""

    def __init__(self, names, url=None, **options):
        self.port, self.out, self.processes = free_port(), Path("run").absolute(), []
        self.listen, self.home = f"127.0.0.1:{self.port}", Path.cwd()
        for name in names:
            self.invite(name, url, **options)

    def invite(self, name, url=None, **options):
        text = covey.invite(name, out=self.out, url=url or f"https://{self.listen}", **options)
        (self.home / f"{name}.json").write_text(text)

    def serve(self, settings, **options):
        options = {"model": smooth, "out": self.out, "listen": self.listen} | options
        return background(covey.serve, settings, **options)

    def join(self, name, data, **options):
        options = {"model": smooth, "report": False, "state": self.home / name} | options
        return background(covey.join, self.home / f"{name}.json", data=data, **options)

    def train(self, settings, clients, **options):
        """A whole run. Return the server's result."""
        server = self.serve(settings, **options)
        devices = [self.join(name, data, **options) for name, data in clients.items()]
        until(lambda: server.done() or any(it.done() and it.exception() for it in devices))
        for device in sorted(devices, key=lambda it: not it.done()):
            device.result(120)
        return server.result(120)

    def start(self, *arguments):
        with Path(f"process-{len(self.processes)}.log").open("w") as log:
            words = [*COVEY, *map(str, arguments)]
            self.processes.append(subprocess.Popen(words, stdout=log, stderr=log))
        return self.processes[-1]

    def rounds(self):
        path = self.out / "rounds.jsonl"
        return path.read_text().count("\n") if path.exists() else 0

    def states(self):
        path = self.out / "devices.json"
        devices = json.loads(path.read_text())["devices"] if path.exists() else []
        return {device["name"]: device["state"] for device in devices}

    def http(self, name):
        """A client that speaks the protocol by hand, with a device's invitation."""
        invitation = json.loads((self.home / f"{name}.json").read_text())
        until(lambda: (self.out / "devices.json").exists())
        return httpx.Client(
            base_url=f"https://{self.listen}/{protocol.VERSION}",
            verify=certificates.trusting(invitation["certificate"], None),
            headers={"authorization": f"Bearer {invitation['secret']}"},
            timeout=60,
            trust_env=False,
        )


class Relay:
    """Forwards connections to a port, and can cut them. With `proxy`, it expects CONNECT first."""

    def __init__(self, proxy=False):
        self._listener, self._open = socket.create_server(("127.0.0.1", 0)), []
        self.port, self.target, self.proxy = self._listener.getsockname()[1], None, proxy
        self.requests, self.cut_every, self.cuts = [], None, 0
        background(self._accept)

    def _accept(self):
        while True:
            near, _ = self._listener.accept()
            try:
                if self.proxy:
                    self.requests.append(near.recv(4096).decode())
                far = socket.create_connection(("127.0.0.1", self.target))
                if self.proxy:
                    near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            except OSError:
                near.close()
                continue
            budget = [self.cut_every or float("inf")]
            background(self._pump, near, far, budget)
            background(self._pump, far, near, budget)

    def _pump(self, source, sink, budget):
        with suppress(OSError, ssl.SSLError):
            while part := source.recv(1000):
                budget[0] -= len(part)
                if budget[0] < 0:
                    self.cuts += 1
                    break
                sink.sendall(part)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()
