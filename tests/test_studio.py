"""The studio's parts that need no browser."""

import json
import os
import sys
import time
import tomllib
from base64 import b64encode
from pathlib import Path

import nbformat
import numpy as np
import pytest
from browsing import write_scans
from nbclient import NotebookClient
from support import blobs, run, write_npz

import covey
from covey import CoveyError, studio
from covey.api.previewing import preview
from covey.data.loading import load_clients
from covey.experiment.loading import recipes
from covey.studio import views
from covey.studio.draft import BOTH, CENTRAL, FEDERATED, Draft
from covey.studio.form import Form
from covey.studio.model_panel import ModelPanel
from covey.studio.runs import Shelf, State
from covey.studio.settings import as_text, every
from covey.studio.thumbnails import thumbnail
from covey.studio.transfers import store


def form_of(recipe="csi-activity", **typed):
    form = Form(Draft(recipe), lambda: None)
    for key, text in typed.items():
        form[key.replace("__", ".")].control.value = text
    return form


def errors(form):
    return {key: form[key].note.error for key in form._fields if form[key].note.error}


@pytest.mark.parametrize("recipe", recipes())
def test_every_recipe_passes_through_the_form_unchanged(recipe):
    draft = Draft(recipe)
    for key, setting in every().items():
        assert setting.parse(as_text(draft.value(key))) == draft.value(key), key
    assert draft.about
    assert covey.load(tomllib.loads(draft.text())) == covey.load(recipe)


@pytest.mark.parametrize("recipe", recipes())
def test_every_recipe_can_be_trained_centrally_or_both_ways(recipe):
    draft = Draft(recipe)
    draft.set("strategy.name", "median")
    draft.mode = CENTRAL
    central = draft.experiment()
    assert (central.partition.clients, central.strategy.name) == (1, None)
    draft.mode = BOTH
    assert draft.experiment().baselines.run
    assert draft.experiment().strategy.name == "median"


@pytest.mark.parametrize(("typed", "sites"), [({}, 2), ({"partition__clients": "3"}, 3)])
def test_central_training_pools_real_sites_and_keeps_their_test_set(typed, sites):
    write_scans("scans/all", each=20, side=8)
    for file in sorted(Path("scans/all").glob("*/*.png")):
        home = Path("scans", f"site{int(file.stem) % 2}", file.parent.name)
        home.mkdir(parents=True, exist_ok=True)
        file.rename(home / file.name)
    draft = form_of("medical-images", data__path="scans", images__copies="exact", **typed).draft
    tested = []
    for draft.mode, clients in ((FEDERATED, sites), (CENTRAL, 1)):
        loaded = load_clients(draft.experiment(), {}, 1).clients
        assert len(loaded) == clients
        parts = [own["test"].inputs(np.arange(len(own["test"])))["x"] for own in loaded.values()]
        tested.append(sorted(image.tobytes() for part in parts for image in part))
    assert tested[0] == tested[1]


def test_a_schedule_as_long_as_the_run_follows_the_rounds():
    assert form_of(rounds="7").draft.experiment().training.decay_rounds is None
    stated = form_of(training__decay_rounds="30", rounds="7")
    assert stated.draft.experiment().training.decay_rounds == 30


def test_a_setting_without_effect_is_hidden_and_dropped():
    form = form_of(partition__kind="dirichlet", partition__clients="4", partition__alpha="0.1")
    assert form.draft.experiment().partition.alpha == 0.1
    form["partition.kind"].control.value = "field"
    assert form.draft.changes == {"partition.kind": "field"}
    assert not form["partition.clients"].view.visible


def test_privacy_switches_on_and_off_and_stays_when_pooled():
    form = form_of(privacy__unit="record", privacy__epsilon="2", privacy__classes="a b, 1")
    form.draft.mode = CENTRAL
    privacy = form.draft.experiment().privacy
    assert (privacy.unit, privacy.epsilon, privacy.classes) == ("record", 2, ["a b", "1"])
    form["privacy.unit"].control.value = ""
    assert form.draft.experiment().privacy is None
    assert not form["privacy.epsilon"].view.visible
    form["privacy.unit"].control.value = "client"
    assert form.draft.experiment().privacy.unit == "client"


def test_private_images_are_scaled_by_their_public_range():
    form = form_of("medical-images", privacy__unit="client")
    private = form.draft.experiment()
    assert (private.scaling.bounds, private.training.class_weights) == ((0, 255), "none")
    form["privacy.unit"].control.value = ""
    assert form.draft.experiment() == covey.load("medical-images")


@pytest.mark.parametrize(
    ("key", "text", "words"),
    [
        ("rounds", "0", "cannot be 0"),
        ("rounds", "ten", "cannot be 'ten'"),
        ("training.lr", "0,1", "cannot be '0,1'"),
        ("model.hidden", "[3", "Close each bracket"),
        ("split.validation", "0.9", "nothing to train on"),
        ("forecast.horizon", "3", "no effect"),
    ],
)
def test_an_error_lies_beside_its_cause_until_that_is_mended(key, text, words):
    form = form_of()
    before = form[key].control.value
    form[key].control.value = text
    form["seed"].control.value = "3"
    assert list(errors(form)) == [key]
    assert words in errors(form)[key]
    form[key].control.value = before
    assert form.check()
    assert errors(form) == {}


def test_a_refusal_of_the_run_opens_the_setting_that_it_names():
    form = form_of(privacy__unit="client")
    label = form.blame("Under privacy, scaling.inputs would be fitted on the data.")
    assert label == "scaling.inputs"
    assert form[label].view in form.others[1].objects
    assert form.blame("Out of memory.") is None


def test_examples_span_classes_and_clients_and_are_never_test_samples():
    rows = np.arange(30.0)[:, None]
    clients = {name: (rows + 100 * n, np.arange(30) % 3) for n, name in enumerate("ab")}
    found = preview(data=clients, set={"split.kind": "time", "split.test": 0.5}, count=6)
    assert {(it.client, it.label) for it in found.examples} == {
        (name, label) for name in "ab" for label in range(3)
    }
    for it in found.examples:
        row = it.x[0] - 100 * (it.client == "b")
        assert row < 15
        assert row % 3 == it.label


@pytest.mark.parametrize(
    ("shape", "drawn"),
    [
        ((), "<polyline"),
        ((100_000,), "<polyline"),
        ((128, 6), "<polyline"),
        ((90, 180), 'class="map"'),
        ((8, 4, 5), 'class="map"'),
        ((8, 3, 20, 20), 'class="image"'),
        ((1, 600, 500), 'class="image"'),
        ((3, 8, 8), 'class="image"'),
    ],
)
def test_any_sample_gets_a_small_picture(shape, drawn):
    picture = thumbnail(np.full(shape, np.nan))
    assert drawn in picture
    assert len(picture) < 50_000


def test_names_in_a_preview_stay_text():
    name = "<img src=x onerror=alert(1)>"
    write_scans("scans", ["clear", name], each=10, side=8)
    Path("scans", f"{name}.txt").write_text("stray")
    page = views.preview(preview({"data": {"format": "images"}}, data="scans"))
    assert "<img src=x" not in page
    assert page.count("&lt;img src=x") >= 3


def test_an_upload_stays_in_its_folder_and_within_its_limit(tmp_path):
    file = {"name": "../../a:b.png", "size": 1, "content": b64encode(b"12345").decode()}
    (path,) = store([file], 5, tmp_path)
    assert (path.parent, path.suffix, path.read_bytes()) == (tmp_path, ".png", b"12345")
    with pytest.raises(CoveyError, match="past the limit of 4 B"):
        store([file], 4, tmp_path)
    with pytest.raises(CoveyError, match="a name of its own"):
        store([file, file], 10, tmp_path)


def test_a_run_that_another_program_trains_is_not_resumed():
    shelf, seen = Shelf("runs"), []

    def look(_):
        shelf["outside"].resume()
        seen.append((shelf["outside"].state(), shelf["outside"].job.alive))

    run({"rounds": 1}, data=blobs(), out="runs/outside", on_round=look)
    assert seen == [(State.TRAINING, False)]
    assert (shelf.names(), shelf["outside"].state()) == (["outside"], State.FINISHED)


def test_a_failed_job_gives_its_message_and_frees_its_name(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    shelf = Shelf("runs")
    failed = shelf.start("a/b; c", "rounds = 0")
    while failed.job.alive:
        time.sleep(0.05)
    assert (failed.name, failed.state()) == ("a-b-c-1", State.FAILED)
    assert "rounds cannot be 0" in failed.job.error()
    failed.forget()
    assert shelf.names() == []


def test_a_run_that_was_killed_says_so_until_it_is_resumed_elsewhere():
    killed = Shelf("runs").start("killed", "")
    killed.job._process().kill()
    while killed.job.alive:
        time.sleep(0.05)
    assert (killed.state(), killed.removable) == (State.FAILED, True)
    assert "without a message" in killed.job.error()

    killed.resume()
    killed.job.stop()
    while killed.job.alive:
        time.sleep(0.05)
    assert killed.state() == State.STOPPED

    log = killed.job.home / "log.txt"
    log.write_text("Error: The disk is full.")
    os.utime(log, (0, time.time() - 60))
    assert killed.state() == State.FAILED
    run({"rounds": 1}, data=blobs(), out=killed.path)
    assert (killed.state(), killed.removable) == (State.FINISHED, False)


@pytest.mark.parametrize(
    ("more", "offered"),
    [
        ({}, [None]),
        ({"personalisation": {"method": "fine-tune", "compare": False}}, [None, "c0", "c1"]),
        ({"personalisation": {"method": "head", "compare": False}}, ["c0", "c1"]),
    ],
)
def test_each_model_that_is_offered_can_be_tried(more, offered):
    data = write_npz("data", blobs((20, 20)))
    run({"rounds": 1, "model": {"name": "dense"}} | more, data=data, out="runs/one")
    panel = ModelPanel(1000)
    panel.show(Shelf("runs")["one"])
    assert (panel._client.values, panel._client.visible) == (offered, len(offered) > 1)
    assert panel._whose == offered[0]
    for client in offered:
        assert len(covey.predict("runs/one", data / "c0.npz", client=client)) == 20


def test_a_process_that_took_over_the_number_is_left_alone():
    job = Shelf("runs")["old"].job
    job.home.mkdir(parents=True)
    (job.home / "process.json").write_text(json.dumps({"pid": os.getpid(), "born": 1.0}))
    assert not job.alive


def test_bad_arguments_and_a_missing_extra_get_messages(monkeypatch):
    with pytest.raises(CoveyError, match="neither an experiment file nor a recipe"):
        studio.serve("nothing")
    Path("file").touch()
    with pytest.raises(CoveyError, match="not a folder of runs"):
        studio.serve(runs="file")
    monkeypatch.setitem(sys.modules, "panel", None)
    with pytest.raises(CoveyError, match=r'pip install .*"panel>='):
        studio.show()


LATER_UPDATES = """
import panel as pn
from bokeh.models import ImportedStyleSheet

display(page := studio.show(experiment))
controls = {it.label: it for it in page.select(pn.widgets.Widget)}
controls["Rounds"].value, controls["All settings"].value = "0", "training"
((root, _),) = page._models.values()
assert any("cannot be 0" in it.object for it in page.select(pn.pane.HTML))
assert not list(root.select({"type": ImportedStyleSheet}))
"""


def test_the_example_notebook_runs_and_links_to_no_other_host():
    notebook = nbformat.read(Path(__file__).parents[1] / "examples/studio.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(LATER_UPDATES))
    NotebookClient(notebook, timeout=600).execute()
    (cell,) = (cell for cell in notebook.cells if cell.id == "show")
    page = cell.outputs[-1].data["text/html"]
    assert "COVEY STUDIO" in page
    assert "cdn." not in page
