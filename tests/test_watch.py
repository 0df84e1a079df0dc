"""Following a stream: its readings and windows are the whole file's, and what events it raises."""

import json
import os
import shutil
import subprocess
from itertools import count, islice, pairwise
from pathlib import Path

import capture_files as files
import numpy as np
import pytest
from capture_files import ANNA, BEN, FORMATS, capture, channel
from support import COVEY, run

import covey
from covey.data.readers import READERS
from covey.data.recording import Recording
from covey.data.simulator.logs import log
from covey.data.windows import cut_windows
from covey.errors import CoveyError, UnreadableError
from covey.experiment.data_settings import Data
from covey.experiment.signal_settings import Signal
from covey.inference.live.decoding import Captures
from covey.inference.live.sources import Break, open_source
from covey.inference.live.timeline import Timeline
from covey.inference.live.votes import Votes
from covey.inference.live.watcher import Rules, Watcher
from covey.inference.live.windows import Windower
from covey.inference.predictor import Predictor


def pieces(content, most, seed=0):
    cuts = np.cumsum(np.random.default_rng(seed).integers(1, most, len(content) // most * 4 + 2))
    return [content[a:b] for a, b in pairwise([0, *cuts[cuts < len(content)], len(content)])]


def decoded(name, parts):
    decoder = Captures(Data(format=name, pattern="{label}"))
    found = [it for part in parts for it in decoder.feed(part)] + [*decoder.feed(b"", pause=True)]
    return [np.concatenate(column) for column in zip(*found, strict=True)]


@pytest.mark.parametrize("name", FORMATS)
def test_a_stream_cut_anywhere_gives_the_files_readings(name):
    """The clock wraps, and a neighbour is the commonest sender for a while."""
    senders = (ANNA,) * 70 + (BEN,) * 20 + (ANNA, BEN) * 10
    ticks = 50_000 * np.arange(110) - 4_000_000
    content = capture(name, senders, (ticks % 2**32 if name != "nexmon" else ticks).tolist())
    whole = READERS[name](content)
    times, values = decoded(name, pieces(content, 900))
    np.testing.assert_allclose(times, whole.times, atol=1e-9)
    np.testing.assert_array_equal(values, whole.values)


def test_the_datagrams_of_one_packet_stay_together():
    links = [(n, link) for n in range(60) for link in (0, 1)]
    records = [files.nexmon(50_000 * n, channel(64, seed=(n, it)), link=it) for n, it in links]
    _, values = decoded("nexmon", [files.pcap([]), *records])
    np.testing.assert_array_equal(values, READERS["nexmon"](files.pcap(records)).values)


@pytest.mark.parametrize("name", FORMATS)
def test_a_stream_is_picked_up_within_a_record_and_after_lost_bytes(name):
    content = capture(name, (ANNA,) * 40)
    whole, middle = READERS[name](content), len(content) // 2
    head = content[: 24 * (name == "nexmon")]
    _, values = decoded(name, pieces(head + content[111:middle] + content[middle + 150 :], 900))
    known = {row.tobytes() for row in whole.values}
    assert len(values) >= 35 and all(row.tobytes() in known for row in values)


@pytest.mark.parametrize("name", FORMATS)
def test_other_hardware_is_refused(name):
    for other in FORMATS.keys() - {name}:
        with pytest.raises(UnreadableError, match=f"data.format is '{other}'"):
            decoded(name, [capture(other)])
    with pytest.raises(UnreadableError, match=r"not in the format|pcap"):
        decoded(name, [np.random.default_rng(0).bytes(300_000).replace(b"]", b"")])


@pytest.mark.parametrize(
    "settings",
    [
        {"features": ["motion", "burst"], "window": 3.0, "step": 0.5},
        {"features": ["amplitude"], "window": 1.0, "step": 0.25, "rolling_mean": 0.6, "bands": 2},
        {"features": ["statistics"], "window": 0.5, "step": 1.5, "wavelet": "haar"},
    ],
)
def test_windows_of_a_stream_are_those_of_the_whole_recording(settings):
    random, signal = np.random.default_rng(0), Signal(**settings)
    times = np.cumsum(random.uniform(0.0, 0.09, 400))
    # The last window ends at the last reading, so that the whole recording's windows start at 0.
    times *= (signal.window + 12 - 1 / signal.rate) / (times[-1] - times[0])
    values = random.uniform(1, 2, (400, 2, 4)).astype(np.float32)
    expected, spans, _ = cut_windows(Recording(times, values), signal)
    windower, cuts = Windower(signal, times[0]), np.unique(random.integers(1, 400, 150))
    parts = zip(np.split(times, cuts), np.split(values, cuts), strict=True)
    x, ends = zip(*filter(None, (windower.add(*part) for part in parts)), strict=True)
    np.testing.assert_allclose(np.concatenate(x), expected, rtol=1e-3, atol=1e-4)
    ticks = spans[:, 1] + round(times[0] * signal.rate)
    np.testing.assert_allclose(np.concatenate(ends), ticks / signal.rate)
    assert sum(map(len, windower._even)) < 2 * signal.length + 30


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_stale_readings_are_dropped_and_a_gap_or_restart_begins_a_stretch(size):
    steps = np.arange(30) / 10
    times = np.r_[50 + steps, 20, 20.1, 53 + steps, 999, 56, 70 + steps, steps]
    timeline, stretches = Timeline(max_gap=1.0), []
    for at in range(0, len(times), size):
        for readings in timeline.add(times[at : at + size], times[at : at + size, None]):
            stretches += [[]] * readings.fresh
            stretches[-1] = stretches[-1] + readings.times.tolist()
    expected = [50 + np.arange(61) / 10, 70 + steps, 73.9 + steps]
    for found, wanted in zip(stretches, expected, strict=True):
        np.testing.assert_allclose(found, wanted)


def test_votes_raise_one_event_for_each_burst_and_none_for_a_lone_window():
    chances = [0, 0.9, 0, 0, 0, 0.9, 0.9, 0.9, 0, 0.2, 0.9, 0.9, 0, 0, 0, 0, 0.9, 0.9, 0.9]
    votes = Votes({0: 0.5}, votes=3, window=6.0)
    found = [it for end, p in enumerate(chances) for it in votes.add(end, np.array([p]))]
    assert found == [(0, pytest.approx(0.6), -2, 6), (0, pytest.approx(0.6), 9, 17)]
    short = Votes({0: 0.5}, votes=3, window=6.0)
    assert not [*short.add(6, np.array([0.75]))] and [*short.close()] == [(0, 0.75, 0, 6)]


def scene(*moving, seconds=4, seed=0, start=0.0, antennas=3):
    """A capture that is still but for a second's burst around each of some times."""
    random, times = np.random.default_rng(seed), np.arange(seconds * 20) / 20
    spread = 0.01 + sum(0.4 * (abs(times - at) < 0.5) for at in moving) + 0 * times
    gains = 1 + spread[:, None, None] * random.normal(size=(len(times), antennas, 30))
    return log(gains + 0j, np.round((start + times) * 1e6).astype(np.int64))


@pytest.fixture(scope="module")
def falls(tmp_path_factory):
    """A run that knows a burst as a fall, and steady motion as a walk. It has seen no stillness."""
    folder = tmp_path_factory.mktemp("falls")
    for trial in range(16):
        for label, moving in (("fall", [2]), ("walk", np.arange(0, 5, 0.9))):
            (folder / "data" / label).mkdir(exist_ok=True, parents=True)
            (folder / "data" / label / f"{trial}.dat").write_bytes(scene(*moving, seed=trial))
    settings = {
        "rounds": 6,
        "data": {"format": "intel5300", "pattern": "{label}/*", "client": [], "cache": False},
        "signal": {"window": 3.0, "step": 0.5},
        "scaling": {"inputs": "standard"},
        "split": {"kind": "none"},
        "training": {"optimizer": "adam", "lr": 0.01},
        "evaluation": {"unit": "recording", "positive": "fall", "threshold": 0.5},
    }
    return run(settings, data=folder / "data", out=folder / "run")


def names(events):
    return [event.event for event in events]


def test_a_fall_is_one_event_and_a_still_room_is_none(falls):
    events = list(covey.watch(falls, pieces(scene(10, 25, seconds=40), 3000)))
    assert names(events) == ["signal", "fall", "fall", "end"]
    assert 10 < events[1].seconds < 13 and 25 < events[2].seconds < 28
    assert json.loads(events[1].json()).keys() == {
        "time",
        "event",
        "seconds",
        "start",
        "confidence",
    }


def test_watch_gives_the_windows_that_predict_does(falls):
    Path("long.dat").write_bytes(scene(5, seconds=12))
    expected = covey.predict(falls, "long.dat", windows=True)
    events = covey.watch(falls, "long.dat", follow=False, windows=True)
    found = [event for event in events if event.event == "window"]
    assert [(it.start, it.seconds, it.prediction) for it in found] == [
        (it.start, it.end, it.prediction) for it in expected
    ]
    np.testing.assert_allclose(*([it.confidence for it in own] for own in (found, expected)), 1e-4)


def test_a_silence_raises_no_signal_once_until_windows_are_back(falls):
    parts = [scene(), *[b""] * 40, scene(start=100), *[b""] * 2]
    events = list(Watcher(Predictor(falls.path), Rules(), count().__next__).follow(parts, ""))
    assert names(events) == ["signal", "no-signal", "signal", "end"]
    recorded = covey.watch(falls, [scene() + scene(start=100)])
    assert [it.reason for it in recorded] == [None, "silent for 96.0 s", None, None]


def test_a_fall_on_each_side_of_an_outage_is_two_events(falls):
    """With one vote, no window in between lets the first lapse."""
    parts = [scene(3), scene(2, start=100)]
    assert names(covey.watch(falls, parts, votes=1)).count("fall") == 2
    brief = [scene(3), scene(2, start=5.5)]
    assert names(covey.watch(falls, brief, votes=1)) == ["signal", "fall", "end"]


def test_a_sensor_that_slows_down_is_named_once(falls, caplog):
    ticks = np.r_[np.arange(0, 4e6, 5e4), np.arange(4e6, 20e6, 25e4)].astype(np.int64)
    gains = np.ones((len(ticks), 3, 30), complex)
    list(covey.watch(falls, [log(gains[:80], ticks[:80])]))
    assert "readings come" not in caplog.text
    list(covey.watch(falls, pieces(log(gains, ticks), 900)))
    assert caplog.text.count("readings come a second, and the model takes 20") == 1


def test_another_transmitter_does_not_stand_in_for_a_silent_one(falls):
    own, other = (
        capture("intel5300", (it,) * 70, range(at, at + 3_500_000, 50_000))
        for it, at in ((ANNA, 0), (BEN, 3_500_000))
    )
    watcher = Watcher(Predictor(falls.path), Rules(any_antennas=True), count().__next__)
    events = list(watcher.follow([own, *pieces(other, 1000)], ""))
    assert names(events) == ["signal", "no-signal", "end"] and ANNA in events[1].reason


def test_readings_that_never_make_a_window_are_no_signal(falls):
    patchy = b"".join(scene(seconds=2, start=4 * n + 6) for n in range(6))
    events = list(covey.watch(falls, [scene() + patchy]))
    assert names(events) == ["signal", "no-signal", "end"] and "patchy" in events[1].reason


def test_other_antennas_are_refused_unless_asked_for(falls, caplog):
    other = [capture("intel5300", (ANNA,) * 70)]
    with pytest.raises(CoveyError, match="2 by 30, and those in training were 3 by 30"):
        list(covey.watch(falls, other))
    assert names(covey.watch(falls, other, any_antennas=True))[0] == "signal"
    Path("other.dat").write_bytes(other[0])
    assert covey.predict(falls, "other.dat") and "from other hardware" in caplog.text


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("missing.dat", {}, "not a file or a serial port"),
        ([b""], {"baud": 9600}, "--baud has no effect"),
        ([b""], {"follow": False}, "--no-follow has no effect"),
        ([b""], {"events": "fal"}, "Did you mean 'fall'"),
        ([b""], {"votes": 0}, "--votes"),
        ([b""], {"silence": float("nan")}, "--silence"),
        (["text"], {}, "must give bytes"),
        ([b"hello, this is no capture at all"], {}, "no whole intel5300 record"),
    ],
)
def test_bad_input_is_named(falls, source, options, message):
    with pytest.raises(CoveyError, match=message):
        list(covey.watch(falls, source, **options))


def test_a_file_is_followed_as_it_grows_and_is_rotated_or_emptied():
    path = Path("log")
    path.write_bytes(b"one")
    parts = filter(None, open_source(path, follow=True, from_end=False, baud=None))
    assert next(parts) == b"one"
    with path.open("ab") as writer:
        path.rename("log.1")
        writer.write(b"two")
    path.write_bytes(b"three")
    assert [*islice(parts, 3)] == [b"two", Break(), b"three"]
    path.write_bytes(b"emptied, and longer again")
    assert [*islice(parts, 2)] == [Break(), b"emptied, and longer again"]


def test_the_hole_that_emptying_leaves_before_a_writer_is_passed_over(falls):
    with Path("log").open("wb") as writer:
        writer.seek(1_000_000)
        writer.write(scene(2))
    assert names(covey.watch(falls, "log", follow=False)) == ["signal", "fall", "end"]


def test_from_end_leaves_old_falls_out(falls):
    content = scene(5, seconds=20)
    Path("log").write_bytes(content[: len(content) // 2 + 7])
    events = covey.watch(falls, "log", from_end=True, silence=0.2)
    assert next(events).event == "no-signal"
    with Path("log").open("ab") as writer:
        writer.write(content[len(content) // 2 + 7 :])
    assert names(islice(events, 2)) == ["signal", "no-signal"]


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_serial_port_gives_every_byte_and_unplugging_is_a_silence():
    board, port = os.openpty()
    parts = open_source(os.ttyname(port), follow=True, from_end=False, baud=115_200)
    assert next(parts) == b""
    os.write(board, bytes(range(256)))
    assert b"".join(islice(parts, 3)) == bytes(range(256))
    os.close(board)
    os.close(port)
    assert [*islice(parts, 2)] == [b"", b""]


def test_the_command_prints_each_event_while_its_input_is_still_open(falls):
    covey.export(falls, "bundle")
    command = [*COVEY, "watch", "bundle", "-", "--silence", "0.5"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(scene(5, seconds=10))
        process.stdin.flush()
        events = (json.loads(line)["event"] for line in process.stdout)
        assert "fall" in events and next(events) == "no-signal"
        process.stdin.close()
        assert [*events] == ["end"]
    assert process.returncode == 0


def test_alarms_are_counted_by_label_with_their_delay(falls):
    Path("own").mkdir()
    Path("own/night.dat").write_bytes(scene(10, 30, seconds=46))
    rows = "night,9.5,11,fall", "night,18,20,fall", "night,25,43,sleep"
    Path("labels.csv").write_text("\n".join(["file,start,end,label", *rows]))
    found = covey.alarms(falls, "own", pattern="*", labels="labels.csv")
    raised = [it.seconds for it in covey.watch(falls, "own/night.dat", follow=False)][1]
    assert (found["fall"].count, found["fall"].found) == (2, 1)
    assert found["fall"].delays == [raised - 9.5]
    assert found["sleep"].per_hour == pytest.approx(200) and found["sleep"].found is None
    assert found["(unlabelled)"].hours * 3600 == pytest.approx(45.95 - 21.5)
    shutil.copytree(falls.path.parent / "data", "again")
    assert covey.alarms(falls, "again", only={"label": "fall"})["fall"].found == 16


def wearable(rows, seed, shaking):
    """Four readings for each tick of the model's clock, under stamps that repeat."""
    readings = np.random.default_rng(seed).normal(size=(rows, 2)) * (0.1 + shaking)
    stamps = 1_700_000_000_000 + np.arange(rows) // 4 * 50
    lines = (f"{t};{x:.3f};{y:.3f};note" for t, (x, y) in zip(stamps, readings, strict=True))
    return "\r\n".join(["A title", "ms;x;y;remark", *lines, ""]).replace(".", ",").encode()


@pytest.fixture(scope="module")
def worn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("worn")
    for shaking, label in enumerate(["rest", "shake"]):
        (folder / f"{label}.csv").write_bytes(wearable(2000, 0, shaking))
    data = {"format": "sensors", "pattern": "{label}.csv", "client": [], "cache": False}
    settings = {
        "rounds": 10,
        "data": data | {"channels": ["x", "y"], "time": "ms", "time_unit": "ms"},
        "signal": {"rate": 20, "window": 1.0, "step": 0.5, "features": "statistics"},
        "scaling": {"inputs": "standard"},
        "split": {"kind": "none"},
        "training": {"optimizer": "adam"},
    }
    return run(settings, data=folder, out=folder.parent / "worn-run")


def test_a_sensors_table_gives_the_windows_of_the_whole_file(worn):
    content = wearable(1600, 1, np.repeat([0, 1], 800)[:, None])
    Path("new.csv").write_bytes(content)
    expected = covey.predict(worn, "new.csv", windows=True)
    events = list(covey.watch(worn, pieces(content, 2000), windows=True))
    found = [event for event in events if event.event == "window"]
    assert [it.seconds for it in found] == [it.end for it in expected]
    np.testing.assert_allclose(*([it.confidence for it in own] for own in (found, expected)), 1e-4)
    assert [it for it in names(events) if it != "window"] == ["signal", "rest", "shake", "end"]


def test_amplitudes_without_a_header_or_times_are_watched():
    for seed, label in enumerate("ab"):
        np.savetxt(f"{label}.csv", np.random.default_rng(seed).normal(seed, 1, (200, 3)))
    data = {"format": "amplitudes", "pattern": "{label}.csv", "client": [], "header": False}
    signal = {"features": "statistics"}
    result = run(
        {"data": data | {"rate": 20}, "signal": signal, "split": {"kind": "none"}}, data="."
    )
    events = covey.watch(result, pieces(Path("a.csv").read_bytes(), 900), windows=True)
    expected = [it.confidence for it in covey.predict(result, "a.csv", windows=True)]
    assert [it.confidence for it in events if it.event == "window"] == pytest.approx(expected)


def test_a_sensors_garbled_lines_are_left_out_and_other_columns_refused(worn, caplog):
    lines = wearable(400, 1, 1).split(b"\n")
    lines[150], lines[300] = lines[150][:15] + b"\xff?", lines[1]
    lines[350] = lines[350][:-3] + lines[1]
    assert names(covey.watch(worn, [b"\n".join(lines)])) == ["signal", "shake", "end"]
    assert caplog.text.count("left out") == 1
    with pytest.raises(CoveyError, match="'y'"):
        list(covey.watch(worn, [wearable(50, 1, 1).replace(b";y;", b";z;")]))
    with pytest.raises(CoveyError, match="its columns change"):
        list(covey.watch(worn, [wearable(200, 1, 1), wearable(200, 1, 1).replace(b"x;y", b"y;x")]))
    with pytest.raises(CoveyError, match="Intel 5300"):
        list(covey.watch(worn, [scene()]))
