"""The studio as a user meets it: the real command, in a real browser."""

import json
import socket
import time
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from browsing import Visit, chromium, expect, studio, write_scans
from support import blobs, command, run

import covey
from covey.files import write_atomically
from covey.studio.runs import Shelf

ODD = "<b>nodule $$x$$ *y*"


@pytest.fixture(autouse=True)
def _no_training_is_left(tmp_path):
    yield
    shelf = Shelf(tmp_path / "runs")
    for name in shelf.names():
        shelf[name].job.stop()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """One studio for the tests that only look: its address, and its folder of runs."""
    runs = tmp_path_factory.mktemp("runs")
    with studio("--runs", runs, BOKEH_RESOURCES="cdn") as address:
        yield address, runs


def test_from_choosing_data_to_downloading_a_model(browser):
    scans = write_scans("data/scans", ["clear", ODD], side=16)
    with studio() as address:
        visit = Visit(browser, address)
        visit.select("Recipe", "medical-images")
        visit.button("Train").click()
        visit.sees_beside("Data folder", "Choose where the data is")
        visit.button("Browse").click()
        for folder in ("data/", "scans/"):
            visit.page.locator("select[size]").select_option(label=folder)
        visit.sees("In scans:")
        visit.button("Done").click()
        visit.select("Clients", "Simulated: alike")
        visit.type("Number of clients", 500)
        visit.button("Preview").click()
        visit.sees_beside("Number of clients", "Use fewer clients")
        visit.type("Number of clients", 3)
        for group, key, value in (("images", "size", 16), ("fleet", "workers", 1)):
            visit.select("All settings", group)
            visit.type(f"{group}.{key}", value)
        visit.button("Preview").click()
        expect(visit.page.locator("figure img")).to_have_count(12)
        visit.sees(ODD)
        visit.sees("client-3")

        visit.select("Strategy", "fedprox: for clients that differ")
        visit.type("Rounds", 100_000)
        visit.button("Train").click()
        visit.sees("Training loss")
        assert (visit.foreign_requests(), visit.errors) == ([], [])
        visit.page.close()

    # The tab and the studio are gone, and training goes on.
    trained = Shelf("runs")["medical-images-fedprox-1"]
    done = len(trained.folder.records())
    while len(trained.folder.records()) == done:
        assert trained.job.alive
        time.sleep(0.05)
    trained.job._process().suspend()  # to spare the processor while the next studio starts

    with studio() as address:
        visit = Visit(browser, address)
        visit.turn_to("Runs")
        visit.button("Stop").click()
        visit.sees("Stopped")
        assert not trained.job.alive
        stopped = trained.folder.records()
        rounds = len(stopped) + 2  # the test brings the end near; a user would wait
        file = trained.job.experiment
        file.write_text(file.read_text().replace("rounds = 100000", f"rounds = {rounds}"))
        visit.button("Resume").click()
        visit.sees("Finished")
        visit.sees(f"Round {rounds} of {rounds}")
        assert trained.folder.records()[: len(stopped)] == stopped
        expect(visit.page.frame_locator("iframe").get_by_text(ODD).first).to_be_visible()

        upload = visit.page.locator("input[type=file]")
        upload.set_input_files({"name": "<i>.png", "mimeType": "image/png", "buffer": b"no image"})
        expect(visit.page.get_by_role("alert")).to_contain_text("_i_.png")
        with Path("large.png").open("wb") as large:
            large.truncate(51_000_000)
        upload.set_input_files("large.png")
        visit.sees("past the limit of 50.0 MB")
        upload.set_input_files(scan := scans / ODD / "0.png")
        (expected,) = covey.predict(trained.path, scan)
        expect(visit.page.locator(".verdict b")).to_have_text(expected.prediction)
        visit.sees(f"probability of {expected.confidence:.2f}")

        upload.set_input_files([scan, scans / "clear/1.png"])
        rows = visit.download("Download these predictions").read_text().splitlines()
        assert [row.split(",")[0] for row in rows] == ["file", "0.png", "1.png"]

        weights = visit.download("Model weights").read_bytes()
        assert weights == (trained.path / "model.safetensors").read_bytes()
        settings = covey.load(tomllib.loads(visit.download("Experiment file").read_text()))
        assert (settings.strategy.name, settings.partition.clients) == ("fedprox", 3)
        zipfile.ZipFile(visit.download("Model for devices (ONNX)")).extractall("bundle")
        assert covey.predict("bundle", scan)[0].prediction == expected.prediction
        assert (visit.foreign_requests(), visit.errors) == ([], [])


def test_runs_are_compared_and_devices_are_watched(browser, served):
    address, runs = served
    for name in ("fedavg", "median"):
        settings = {"strategy": {"name": name}, "split": {"kind": "recording"}}
        run(settings, data=blobs(), out=runs / f"<i>{name}")
    (runs / "ward").mkdir()

    def report(**changes):
        device = {"name": ODD, "state": "invited", "round": None, "seen": None, "note": None}
        device |= {"bytes_up": 0, "bytes_down": 0} | changes
        content = {"updated": time.time(), "devices": [device]}
        write_atomically(runs / "ward/devices.json", json.dumps(content))

    report()
    visit = Visit(browser, address)
    visit.turn_to("Runs")
    visit.sees(ODD)
    report(state="offline", round=4, seen=time.time() - 600, bytes_up=1_200_000, note="<u>gone")
    row = visit.page.locator("tr", has_text="offline")
    expect(row).to_contain_text("<u>gone")
    assert row.inner_text().split("\t")[2] == "4"
    expect(row).to_contain_text("1.2 MB")
    expect(visit.button("Resume")).to_be_hidden()

    visit.turn_to("Compare")
    for name in ("<i>fedavg", "<i>median"):
        visit.page.get_by_label(name).check()
    differing = visit.page.frame_locator("[title=Comparison]").locator(
        "tr", has_text="strategy.name"
    )
    expect(differing).to_contain_text("median")
    assert "Test scores" in visit.download("Download the comparison").read_text("utf-8")
    assert (visit.foreign_requests(), visit.errors) == ([], [])
    visit.page.close()


def test_a_refused_run_outlives_its_page_until_it_is_removed(browser, served, tmp_path):
    address, runs = served
    (tmp_path / "empty").mkdir()
    visit = Visit(browser, address)
    visit.select("Recipe", "medical-images")
    visit.type("Data folder", tmp_path / "empty")
    visit.button("Train").click()
    visit.sees_beside("Data folder", "holds no PNG")
    visit.page.close()

    visit = Visit(browser, address)
    visit.turn_to("Runs")
    (name,) = (it for it in Shelf(runs).names() if it.startswith("medical-images"))
    visit.select("Run", name)
    visit.sees("holds no PNG")
    visit.button("Remove").click()
    expect(visit.button("Remove")).to_be_hidden()
    assert name not in Shelf(runs).names()
    visit.page.close()


def test_only_this_users_own_page_gets_in(served):
    address, _ = served
    _, _, host, secret, _ = address.split("/")
    port = host.split(":")[1]
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "a" * 22 + "==",
    }
    with httpx.Client(trust_env=False, timeout=120) as client:
        page = client.get(address)
        assert page.status_code == 200
        assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
        assert page.headers["Referrer-Policy"] == "no-referrer"
        assert "set-cookie" not in page.headers
        refused = [
            client.get(f"http://{host}/"),
            client.get(f"http://{host}/ws", headers=upgrade),
            client.get(address.replace(secret, secret[:-1])),
            client.get(address, headers={"Host": f"rebound.example:{port}"}),
            client.get(f"{address}autoload.js", headers={"Origin": "http://other.example"}),
            client.get(f"{address}ws", headers=upgrade | {"Origin": "http://127.0.0.1:1"}),
            client.get(f"{address}ws", headers=upgrade | {"Origin": "null"}),
        ]
    assert [(it.status_code, secret in it.text) for it in refused] == [(403, False)] * 7
    assert host.startswith("127.0.0.1:")


def test_a_session_that_starts_without_the_page_links_to_no_other_host(served):
    """As when the browser is so slow that its first session has expired."""
    from bokeh.client import pull_session
    from bokeh.models import ImportedStyleSheet

    import covey.studio.page  # noqa: F401  (it defines models that the session holds)

    def links():
        with pull_session(url=served[0]) as session:
            return {sheet.url for sheet in session.document.select({"type": ImportedStyleSheet})}

    with ThreadPoolExecutor() as other:  # the browser's driver has this thread's event loop
        assert {link.split("/")[0] for link in other.submit(links).result()} == {"static"}


def test_a_port_in_use_gets_a_message():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = command("studio", "--no-browser", "--port", taken.getsockname()[1])
    assert done.stderr.startswith("Error: Cannot listen on port")
