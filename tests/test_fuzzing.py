"""Whatever a parser is given, out comes a sound result or Covey's own error, and no warning."""

import json
import shutil
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import capture_files as files
import numpy as np
import pytest
import torch
import zstandard
from capture_files import FORMATS, capture, channel
from mutations import chances, damaged, reshaped, spoilt_json

import covey
from covey.data.readers import READERS
from covey.data.readers.formats import mistaken
from covey.errors import CoveyError, UnreadableError
from covey.experiment.data_settings import Data
from covey.federation.messages import Train
from covey.filtering import Device, Fog
from covey.filtering.journal import Journal
from covey.filtering.wire import MalformedError, Orders
from covey.fleets import checks
from covey.fleets.network.connection import Connection
from covey.fleets.network.invitations import Invitation, Vault
from covey.inference.live.decoding import Captures
from covey.updates import wire
from covey.updates.compression import as_tensor, uplink
from covey.updates.updates import Update

pytestmark = pytest.mark.filterwarnings("error")

PACKETS = 6
VARIANTS = {
    "atheros, big-endian": (files.atheros, (114, 1, 1), {"order": ">"}),
    "esp32, esp-csi": (files.esp32, (64,), {"firmware": "csi"}),
    "esp32, C6": (files.esp32, (64,), {"firmware": "c6"}),
    "nexmon, packed floats": (files.nexmon, (256,), {"chip": 0x6A}),
    "picoscenes, Intel 5300": (files.picoscenes, (30, 2, 1), {"device": 0x5300}),
    "picoscenes, AX200": (files.picoscenes, (56, 1, 2), {"device": 0x2000, "version": 4}),
    "picoscenes, USRP": (files.picoscenes, (8, 1, 1), {"device": 0x1234, "frame_version": 2}),
    **{name: (write, shape, {}) for name, (write, shape) in FORMATS.items()},
}


def spoilt_captures(variant, count):
    write, shape, options = VARIANTS[variant]
    records = [
        write(1_000_000 + 50_000 * n, channel(*shape, seed=0), **options) for n in range(PACKETS)
    ]
    opening = files.pcap([]) * variant.startswith("nexmon")
    for chance in chances(count, variant):
        head = damaged(opening, chance) if opening and chance.random() < 0.1 else opening
        yield head + damaged(b"".join(records), chance, len(records[0])), chance


@pytest.mark.parametrize("variant", VARIANTS)
def test_captures(variant):
    name, read = variant.partition(",")[0], 0
    for content, _ in spoilt_captures(variant, 100):
        mistaken(content, name)
        with suppress(UnreadableError):
            found, read = READERS[name](content), read + 1
            assert found.values.ndim == 3 and 0 < found.values.nbytes <= 8 * len(content)
            assert np.isfinite(found.values).all() and len(found.times) == len(found.values)
            assert (np.diff(found.times) >= 0).all()
    assert read


@pytest.mark.parametrize("variant", VARIANTS)
def test_captures_as_streams(variant):
    name, read = variant.partition(",")[0], 0
    for content, chance in spoilt_captures(variant, 20):
        decoder = Captures(Data(format=name, pattern="{label}"))
        cuts = sorted(chance.choices(range(len(content) + 1), k=3))
        with suppress(UnreadableError):
            for start, end in pairwise([0, *cuts, len(content), len(content)]):
                for times, values in decoder.feed(content[start:end], chance.random() < 0.5):
                    assert np.isfinite(times).all() and np.isfinite(values).all()
                    assert len(times) == len(values)
                    read += 1
    assert read


@pytest.mark.parametrize("name", FORMATS)
def test_a_stream_recovers_from_noise_and_holds_little_of_it(name):
    decoder, sound = Captures(Data(format=name, pattern="{label}")), capture(name)
    assert [*decoder.feed(sound, pause=True)]
    noise = np.random.default_rng(0).bytes(20_000)
    again = sound[24 * (name == "nexmon") :] * 100
    assert sum(len(times) for times, _ in decoder.feed(noise + again, pause=True)) > 400


def with_header(content, chance):
    """A message whose tensors' description or plain fields are sound JSON of another shape."""
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    if chance.random() < 0.5:
        header = reshaped(header, chance)
    else:
        ((key, plain),) = header["__metadata__"].items()
        header["__metadata__"][key] = spoilt_json(plain.encode(), chance).decode(errors="replace")
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + content[end:]


def test_the_wire_encoding():
    task = Train(3, 0, 0.1, {"w": torch.ones(2, 3), "n": torch.tensor(4)}, {}, ["w"], True)
    for chance in chances(1000):
        content = chance.choice([damaged, with_header])(wire.encode(task), chance)
        with suppress(ValueError):
            assert isinstance(wire.decode(content, Train).round, int)


@pytest.mark.parametrize("compression", [{"bits": 2}, {"bits": 16, "keep": 0.5}, {"keep": 0.1}])
def test_compressed_updates(compression):
    model, experiment = {"w": torch.zeros(300)}, covey.load({"compression": compression})
    task = Train(1, 0, 0.1, model, {}, [], True)
    expected = checks.Expected(experiment, task, model, frozenset(model), extras=False)
    (payload,) = uplink(experiment).encode({"w": torch.arange(300.0)[None]})

    def message(payload):
        losses = {"first": torch.zeros(()), "mean": torch.zeros(())}
        parts = {"change": {}, "counters": {}, "extra": {}, "losses": losses}
        packed = {"packed": {"": as_tensor(payload or b"0")}, "packed_extra": []}
        return wire.encode(Update(count={"samples": torch.tensor(20)}, **parts, **packed))

    assert expected.updates("a", message(payload), 20).change["w"][0, -1] > 100
    for chance in chances(100, str(compression)):
        inner = zstandard.compress(damaged(zstandard.decompress(payload), chance))
        spoilt = [message(inner), message(damaged(payload, chance))]
        for content in [*spoilt, with_header(message(payload), chance)]:
            with suppress(checks.Unusable):
                assert expected.updates("a", content, 20).change["w"].shape == (1, 300)


def sent(count):
    device = Device(0.3, ["a", "é"])
    device.obey(Orders(report=True).encode())
    return [it for n in range(count) if (it := device.push([np.sin(n / 5), n % 7]))]


def test_filter_messages():
    sound, orders = sent(40), Orders(True, True, 0.5, {"a": np.ones((6, 6))}).encode()
    for chance in chances(30):
        fog, device = Fog(tolerance=0.1, window=32), Device(0.3, ["a"])
        for packet in sound:
            with suppress(MalformedError):
                packet = damaged(packet, chance) if chance.random() < 0.2 else packet
                assert len(fog.receive("d", packet)) <= 2 * 4097
            with suppress(MalformedError):
                device.obey(damaged(orders, chance))
            device.push([chance.random()])
        fog.advance(), fog.current(), fog.orders()
        assert {it.status for each in sound for it in fog.receive("other", each)} == {"confirmed"}


def test_a_fogs_journal(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)
    packets = sent(12)
    with Journal(Path("sound"), fog := Fog()) as journal:
        journal.add(fog.receive("d", packets[0]))
        journal.save()
        state = Path("sound/fog.json").read_bytes()
        journal.add([it for packet in packets[1:-1] for it in fog.receive("d", packet)])
    lines = Path("sound/reconstructed.csv").read_bytes()
    for chance in chances(100):
        shutil.rmtree("fog", ignore_errors=True)
        Path("fog").mkdir()
        which = chance.random() < 0.5
        Path("fog/fog.json").write_bytes(spoilt_json(state, chance) if which else state)
        Path("fog/reconstructed.csv").write_bytes(lines if which else damaged(lines, chance))
        with suppress(CoveyError), Journal(Path("fog"), fog := Fog()) as journal:
            journal.add(fog.receive("d", packets[-1]) + fog.advance())
            assert Path("fog/reconstructed.csv").read_bytes()[-1:] in b"\n"


def test_a_journal_that_lost_a_delta_confirms_nothing():
    first, second = sent(12)[:2]
    (before := Fog()).receive("d", first)
    (fog := Fog()).resume(it._replace(deltas=it.deltas[:1]) for it in before.positions())
    assert {it.status for it in fog.receive("d", second) + fog.current()} == {"unknown"}


def test_invitations_and_the_servers_record_of_them():
    vault, path = Vault(Path("server")), Path("invitation.json")
    invitation, _ = vault.invite("a", "https://127.0.0.1:1", None)
    record = Path("server/invitations.json").read_bytes()
    for chance in chances(100):
        path.write_bytes(spoilt_json(invitation.text().encode(), chance))
        try:
            found = Invitation.read(path)
            Connection(found, None)  # which dials nobody yet
            assert found.name.isprintable() and found.run.isprintable()
        except CoveyError as error:
            assert invitation.secret not in str(error)
        Path("server/invitations.json").write_bytes(spoilt_json(record, chance))
        with suppress(CoveyError):
            vault.devices(), vault.outdated(), Vault(Path("server")).refresh()
