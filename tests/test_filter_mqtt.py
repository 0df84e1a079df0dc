"""Devices and a fog through a real broker."""

import contextlib
import itertools
import json
import math
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from brokers import Mosquitto, certify, until, written

from covey import CoveyError
from covey.filtering import Broker, Device, Fog, run_device, run_fog
from covey.filtering.journal import Journal


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path, ["fog", "ann", "bob"]) as running:
        yield running


@pytest.fixture
def start():
    """Start `covey filter ...`; whatever still runs at the end is killed."""
    processes = []

    def started(*arguments):
        command = [sys.executable, "-m", "covey", "filter", *map(str, arguments)]
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        processes.append(subprocess.Popen(command, text=True, bufsize=1, **pipes))
        return processes[-1]

    yield started
    for process in processes:
        process.kill()
        process.communicate()


@contextlib.contextmanager
def fog_thread(broker, fog):
    stop, ready = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(run_fog, fog, broker.login("fog"), "fog", stop=stop, on_ready=ready.set)
        try:
            until(lambda: ready.is_set() or done.done())
            yield
        finally:
            stop.set()
            done.result()


def signal(reading):
    return round(20 * math.sin(reading / 9) + reading * 7919 % 13 / 10, 3)


def confirmed(device="ann"):
    """The readings that the fog has confirmed, having checked each."""
    lines = [it for it in written("fog") if (it["device"], it["status"]) == (device, "confirmed")]
    assert all(abs(float(it["value"]) - signal(int(it["reading"]))) <= 1 for it in lines)
    return [int(it["reading"]) for it in lines]


def test_the_commands_from_a_file_and_a_pipe_and_a_killed_fog_and_device(broker, start):
    Path("in.csv").write_text("id,v\n" + "".join(f"bob,{signal(it)}\ncy,0\n" for it in range(3000)))
    fog_command = ["fog", *broker.options("fog"), "--delta", 1, "--out", "fog"]
    options = ["in.csv", "--device", "id", "--value", "v", "--name", "bob", *broker.options("bob")]
    bob, fog = start("device", *options), start(*fog_command)
    assert bob.wait(90) == 0
    until(lambda: confirmed("bob") == list(range(3000)))

    ann, counter = start("device", "--name", "ann", *broker.options("ann")), itertools.count()

    def feed_until(holds):
        until(lambda: [print(signal(next(counter)), file=ann.stdin) for _ in range(5)] and holds())

    feed_until(lambda: len(confirmed()) > 50)
    fog.kill()
    fog.wait()
    before = len(confirmed())
    fog = start(*fog_command)
    feed_until(lambda: len(confirmed()) > before + 50)
    ann.kill()
    until(lambda: written("fog")[-1]["readings"] == "")
    fog.terminate()
    assert fog.wait(90) == 0

    # Each reading is accounted for once, in order.
    lines = [it for it in written("fog") if it["device"] == "ann" and it["readings"]]
    ends = itertools.accumulate((int(it["readings"]) for it in lines[:-1]), initial=0)
    assert [int(it["reading"]) for it in lines] == list(ends)
    assert {it["status"] for it in lines} <= {"confirmed", "unknown"}
    assert ",unknown," in Path("fog/current.csv").read_text()


def test_a_restart_of_the_broker(broker):
    stop = threading.Event()

    def readings():
        return map(signal, itertools.takewhile(lambda _: not stop.is_set(), itertools.count()))

    with fog_thread(broker, Fog(1, timeout=0.5)), ThreadPoolExecutor(1) as pool:
        done = pool.submit(run_device, Device(), "ann", readings(), broker.login("ann"), rate=100)
        try:
            until(confirmed)
            broker.kill()
            until(lambda: written("fog")[-1]["status"] == "unknown")
            before = len(confirmed())
            broker.start()
            until(lambda: len(confirmed()) > before + 100)
        finally:
            stop.set()
        done.result()


def test_a_quiet_sensor_is_confirmed_by_the_clock_and_garbage_is_counted(broker):
    def readings():
        yield from [5, 5]
        until(lambda: [it["status"] for it in written("fog")] == ["confirmed"] * 2)

    with fog_thread(broker, fog := Fog()):
        client = broker.login("bob").connect("bob", ["covey/all"], lambda *_: None, lambda: None)
        client.publish("covey/up/bob", b"hello", qos=1).wait_for_publish(30)
        client.disconnect(), client.loop_stop()
        run_device(Device(1), "ann", readings(), broker.login("ann"), interval=0.1)
        with pytest.raises(CoveyError, match="sets no delta"):
            run_device(Device(), "ann", [1], broker.login("ann"))
    assert (
        fog.counts["refused"]
        == json.loads(Path("fog/fog.json").read_text())["counts"]["refused"]
        == 1
    )


def test_the_manuals_rules_keep_a_device_to_its_own_name(broker):
    with fog_thread(broker, Fog(1)):
        run_device(Device(), "ann", [99], broker.login("bob"))
        run_device(Device(), "bob", [signal(0)], broker.login("bob"))
        until(lambda: confirmed("bob"))
    assert {it["device"] for it in written("fog")} == {"bob"}


def test_a_wrong_password_or_certificate_or_no_broker(broker, tmp_path):
    def refused(login, words):
        with pytest.raises(CoveyError, match=words):
            run_device(Device(1), "ann", [1], login)

    login = broker.login("ann")
    refused(replace(login, password="wrong"), "Check the username and password")
    refused(replace(login, ca=certify(tmp_path, "other")), "not trusted")
    refused(replace(login, ca=None), "not trusted")
    refused(replace(login, ca="absent.crt"), "cannot be read")
    broker.kill()
    refused(login, "cannot be reached")
    assert "secret" not in repr(login)


def test_a_client_certificate(broker, tmp_path):
    broker.kill()
    cert = certify(tmp_path, "own")
    with (tmp_path / "settings").open("a") as file:
        file.write(f"cafile {cert}\nrequire_certificate true\n")
    broker.start()
    with pytest.raises(CoveyError, match="The broker at"):
        run_device(Device(1), "ann", [1], broker.login("ann"))
    login = replace(broker.login("fog"), cert=cert, key=cert.with_suffix(".key"))
    (stop := threading.Event()).set()
    run_fog(Fog(), login, "fog", stop=stop)
    assert Path("fog/current.csv").is_file()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"url": "mqtt://hub.invalid"}, "unencrypted"),
        ({"url": "hub.invalid"}, "mqtts://HOST"),
        ({"url": "mqtts://ann:secret@localhost"}, "no password"),
        ({"url": "mqtts://localhost?password=secret"}, "no password"),
        ({"url": "mqtt://localhost", "ca": "x"}, "no effect"),
        ({"url": "mqtt://localhost", "topic": "a/#"}, "may not hold"),
    ],
)
def test_bad_addresses_are_refused_before_any_connection(settings, words):
    with pytest.raises(CoveyError, match=words):
        Broker(**settings)


def test_the_journal_goes_on_after_a_crash_mid_line():
    own, fog, name = Device(1), Fog(), '=a,"b'
    with Journal(Path("fog"), fog) as journal:
        state = Path("fog/fog.json").read_text()
        journal.add(fog.receive(name, own.push(5)))
        with pytest.raises(CoveyError, match="Another fog"):
            Journal(Path("fog"), Fog())
    Path("fog/fog.json").write_text(state)
    with Path("fog/reconstructed.csv").open("a") as file:
        file.write("cut,sho")
    with Journal(Path("fog"), fog := Fog()) as journal:
        own.push(5)
        journal.add(fog.receive(name, own.push(9)))
        own.obey(dict(fog.orders())[name])
        journal.add(fog.receive(name, own.push(9)))
    found = [(it["reading"], it["readings"], it["value"]) for it in written("fog")]
    assert found == [("0", "1", "5.0"), ("1", "2", ""), ("3", "1", "9.0")]
    assert {it["device"] for it in written("fog")} == {f"'{name}"}
    with pytest.raises(CoveyError, match="neither empty nor a fog's"):
        Journal(Path(), Fog())
