"""Neither side of a served run trusts the other."""

import json
import subprocess
from dataclasses import asdict, fields, replace
from pathlib import Path

import pytest
import torch
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from network import Net, smooth, until
from programs import find
from pydantic import TypeAdapter
from support import blobs, run, weights

import covey
from covey.clients.device import Device
from covey.clients.host import Host
from covey.clients.policy import Floor
from covey.data.arrays import as_samples
from covey.data.samples import holding
from covey.devices import terms
from covey.federation.messages import Evaluate, Measure, Setup, Statistics, Train
from covey.federation.orders import Declined, Done, Order
from covey.fleets import checks
from covey.fleets.network import certificates, protocol
from covey.fleets.network.invitations import Invitation
from covey.fleets.network.protocol import Hello, Terms
from covey.models.building import UserCode, roles
from covey.models.network import Network
from covey.privacy.secret import Secret
from covey.statistics.discriminants import Projection
from covey.statistics.holdings import Holding, agree
from covey.strategies import Strategy
from covey.updates import wire
from covey.updates.compression import as_tensor
from covey.updates.updates import Update


def update(model, samples=20, **changes):
    losses = {"first": torch.ones(()), "mean": torch.ones(())}
    ones = {name: torch.ones_like(tensor) for name, tensor in model.items()}
    return replace(
        Update({"samples": torch.tensor(samples)}, ones, {}, {}, losses, {}, []), **changes
    )


class ByHand:
    """A device that sends whatever a test tells it to."""

    def __init__(self, net, name, data):
        self.http = net.http(name)
        offered = TypeAdapter(Terms).validate_json(self.http.get("terms").content)
        held = holding(name, {"train": as_samples(data, name)})
        hello = Hello(offered.digest, held, {"split": {"kind": "none", "validation": 0.0}}, "")
        reply = self.http.post("join", content=json.dumps(asdict(hello)))
        self.http.headers[protocol.SESSION] = reply.headers[protocol.SESSION]

    def task(self):
        reply = until(lambda: (it := self.http.get("task")).status_code == 200 and it)
        return json.loads(reply.headers[protocol.ORDER])["ticket"], reply.content

    def answer(self, ticket, content):
        return self.http.post("answer", content=content, headers={protocol.TICKET: ticket})


def test_bad_updates_are_rejected_and_a_repeated_one_counts_once():
    clients = blobs((20, 20))
    net = Net(clients)
    server = net.serve({"rounds": 8, "training": {"lr": 0.0}})
    net.join("c0", clients["c0"])
    hand = ByHand(net, "c1", clients["c1"])
    ticket, content = hand.task()
    start = wire.decode(content, Setup).model
    hand.answer(ticket, wire.encode(Done()))
    good = update(start, losses=dict.fromkeys(("first", "mean"), torch.tensor(1e9)))
    nan = good.change | {"0.bias": torch.full((16,), torch.nan)}
    answers = {
        "malformed": wire.encode(good)[:-9],
        "too long": bytes(17 << 20),
        "claims 2,000 samples": wire.encode(update(start, 2000)),
        "NaN": wire.encode(update(start, change=nan)),
        "name, shape": wire.encode(update(start, change=good.change | {"0.bias": torch.ones(3)})),
        "did not ask for": wire.encode(update(start, extra={"a": torch.ones(1)})),
    }
    for content in answers.values():
        ticket, _ = hand.task()
        assert hand.answer(ticket, content).status_code == (413 if len(content) > 1e6 else 204)
    first, _ = hand.task()
    hand.answer(first, wire.encode(good)), hand.answer(first, wire.encode(good))
    second, _ = hand.task()
    hand.answer(first, wire.encode(good))  # of the round before
    hand.answer(second, wire.encode(Declined("no\x1b[2J")))
    for _ in ("the final scores", "the final model"):
        hand.answer(hand.task()[0], wire.encode(Done()))
    served = server.result(120)
    reasons = [record.get("rejected", {}).get("c1") for record in served.rounds]
    assert all(words in reason for words, reason in zip(answers, reasons, strict=False))
    assert reasons[6:] == [None, "no[2J"]
    torch.testing.assert_close(weights(served), {k: t + 0.5 for k, t in start.items()})


def test_nothing_is_given_or_taken_without_a_secret_or_to_a_stranger():
    clients = blobs((20,))
    net = Net(clients)
    server, http = net.serve({"rounds": 1}), net.http("c0")
    http.headers["authorization"] = "Bearer " + "0" * 64
    for path in ("terms", "task"):
        assert http.get(path).status_code == 401
    for path in ("join", "answer", "heartbeat", "leave"):
        assert http.post(path, content=b"{}").status_code == 401
    assert net.http("c0").get("task").status_code == protocol.FORGOTTEN
    assert net.http("c0").post("join", content=b"[" * 100_000).status_code == protocol.REFUSED

    invitation = json.loads(Path("c0.json").read_text())
    other = certificates.public(certificates.make())
    for change, words in (
        ({"secret": "0" * 64}, "not valid"),
        ({"certificate": other}, "not the one"),
    ):
        Path("bad.json").write_text(json.dumps(invitation | change))
        assert words in str(net.join("bad", clients["c0"]).exception(60))
    Path("c0.json").write_text(json.dumps(invitation), "utf-16")  # as PowerShell saves it
    net.join("c0", clients["c0"])
    assert server.result(120).summary["rounds"] == 1


def test_the_users_own_certificate_is_pinned_or_trusted_through_its_authority():
    def openssl(words):
        subprocess.run([find("openssl"), *words.split()], check=True, capture_output=True)

    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    openssl(f"{new} -subj /CN=ca -keyout ca.key -out ca.pem")
    openssl(
        f"{new} -subj /CN=server -keyout s.key -out s.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    clients = blobs((20, 20))
    net = Net(["c1"])
    net.invite("c0", cert="s.pem", key="s.key")
    with pytest.raises(covey.CoveyError, match="cannot be used"):
        net.invite("c0", cert="s.pem", key="ca.key")
    server = net.serve({"rounds": 1})
    assert "--ca" in str(net.join("c1", clients["c1"]).exception(60))
    net.join("c0", clients["c0"]), net.join("c1", clients["c1"], ca="ca.pem")
    assert server.result(120).rounds[0]["clients"] == 2


def test_a_dry_run_sends_nothing_and_holds_the_server_to_what_was_reviewed():
    (x, y), net = blobs((20,))["c0"], Net(["c0"])
    data = x, [f"<b>{label}" for label in y.tolist()]
    net.serve({"rounds": 1})
    page = net.join("c0", data, dry_run=True).result(60).page.read_text()
    assert "without noise" in page and "&lt;b&gt;2" in page and "<b>2" not in page
    assert net.states() == {"c0": "invited"}
    assert not Path("c0/sent.jsonl").exists()
    named = {field.name for kind in (Hello, Holding, Update) for field in fields(kind)}
    assert [name for name in named - {"holding"} if f"<code>{name}</code>" not in page] == []

    stored = json.loads(Path("c0/device.json").read_text())
    stored["terms"]["settings"]["training"]["epochs"] = 7
    Path("c0/device.json").write_text(json.dumps(stored))
    assert "training.epochs was 7 and is now 1" in str(net.join("c0", data).exception(60))
    assert "insists on ε" in str(net.join("c0", data, max_epsilon=1).exception(60))
    assert "--model" in str(net.join("c0", data, model=None).exception(60))
    net.join("c0", data, accept_changes=True).result(120)
    sent = [json.loads(line) for line in Path("c0/sent.jsonl").read_text().splitlines()]
    assert [it["message"] for it in sent] == ["hello", "done", "update", "statistics", "done"]
    assert sent[2]["bytes"] == covey.Result("run").summary["bytes_up"]


@pytest.mark.parametrize(
    "table",
    [
        {"model": {"factory": "os:abort"}},
        {"strategy": {"factory": "evil.py:make"}},
        {"model": {"weights": "model.pt"}},
        {"data": {"path": "elsewhere"}},
        {"data": {"format": "custom", "pattern": "*", "reader": "os:system"}},
        {"data": {"format": "esp32", "pattern": "*", "labels": "/etc/passwd"}},
        {"data": {"format": "esp32", "pattern": "*", "labels": "a\\..\\..\\b.csv"}},
        {"data": {"format": "esp32", "pattern": "*", "labels": "C:b.csv"}},
        {"data": {"format": "frames"}, "detector": {"hub": "someone/model"}},
        {"attack": {"fraction": 1.0}},
    ],
    ids=str,
)
def test_a_device_refuses_code_and_paths_from_the_server(table):
    with pytest.raises(covey.CoveyError, match=r"only you may choose|leads outside"):
        terms.accept(Terms(table, []), {"data.path": "here"}, [])


def test_the_offer_holds_none_of_the_servers_paths():
    experiment = covey.load({"data": {"path": "/secret"}, "model": {"factory": "/secret/a.py:f"}})
    offered = terms.offer(experiment, [])
    assert "secret" not in repr(offered)
    assert offered.needs == ["model.factory"]


def test_sites_with_other_columns_are_told_apart():
    sites = {name: {"columns": {"features": list(name)}} for name in ("ab", "ba")}
    with pytest.raises(covey.CoveyError, match=r"columns.features is \['b', 'a'\] at 'ba'"):
        terms.check_alike(sites)


def private_device(floor=None, multiplier=20.0, shares=True):
    privacy = {"share_scores": shares, "epsilon": 1.0, "noise": "clients", "classes": [0, 1, 2]}
    experiment = covey.load({"rounds": 2, "device": "cpu", "privacy": privacy})
    samples = as_samples(blobs((20,))["c0"], "c0")
    data, strategy = {"train": samples, "test": samples}, Strategy()
    host = Host(
        experiment, UserCode(smooth), strategy.correction, Secret(key=bytes(32)), {"c0": data}
    )
    device = Device(host, strategy, Path("journal"), floor)
    network = Network(smooth(), agree({"c0": holding("c0", data)}))
    model = network.state_dict()
    setup = Setup(network.problem, multiplier, roles(network, experiment.model), model, {}, -1)
    device.answer(Order("setup"), setup)
    return device, model


def test_a_private_device_does_its_own_accounting_and_never_answers_twice():
    with pytest.raises(covey.CoveyError, match="past the limit of 1"):
        private_device(multiplier=1.0)
    device, model = private_device()

    def ask(device, round, exchange=0, lr=0.1):
        return device.answer(Order("t", str(lr)), Train(round, exchange, lr, model, {}, [], True))

    first = ask(device, 2)
    assert wire.kind_of(first) == "Update"
    restarted, _ = private_device(Floor(1.0, 1e-5))
    assert ask(restarted, 2, lr=5.0) == first
    for moment in ((1, 0), (2, 1), (3, 0)):
        assert wire.kind_of(ask(restarted, *moment)) == "Declined"
    scores = [device.answer(Order("t"), Evaluate(side, model)) for side in ("test", "train")]
    assert [wire.kind_of(it) for it in scores] == ["Statistics", "Declined"]
    assert wire.kind_of(restarted.answer(Order("t"), Evaluate("test", model))) == "Declined"
    keeping, _ = private_device(shares=False)
    assert wire.kind_of(keeping.answer(Order("t"), Evaluate("test", model))) == "Declined"


def test_a_device_refuses_a_problem_that_would_probe_its_data():
    device, _ = private_device()
    problem = device.setup.problem
    for probe in (
        replace(problem, classes=[-1, 0, 1]),
        replace(problem, projection=Projection(5, 2)),
    ):
        for task in (replace(device.setup, problem=probe), Measure(probe)):
            with pytest.raises(covey.CoveyError, match="does not fit"):
                device.answer(Order("t"), task)


def test_scores_without_their_basics_are_unusable():
    problem = private_device()[0].setup.problem
    with pytest.raises(checks.Unusable):
        checks.statistics(wire.encode(Statistics(["a"], {"mean:loss": torch.ones(1)})), problem)


def test_a_site_may_change_its_layout_and_names_are_no_paths():
    offered = terms.offer(covey.load("load-forecast"), [])
    own = terms.accept(offered, {"data.pattern": "{year}_{zone}.csv"}, [])
    assert own.forecast == covey.load("load-forecast").forecast
    table = {"data": {"format": "table"}, "columns": {"label": "y", "features": ["P:F ratio"]}}
    assert terms.accept(Terms(table, []), {}, []).columns.features == ["P:F ratio"]
    terms.check_alike({name: {"columns": {"features": [name]}} for name in ("Age", "age")})


def test_a_floor_needs_noise_on_the_device():
    trusting = covey.load({"privacy": {"epsilon": 0.5, "noise": "server"}})
    with pytest.raises(covey.CoveyError, match="without noise"):
        Floor(1.0, 1e-5).check(trusting)
    with pytest.raises(covey.CoveyError, match="above zero"):
        Floor.of(0, None)


MODEL = {"w": torch.zeros(300)}
EXPECTED = checks.Expected(
    covey.load({"compression": {"bits": 8, "keep": 0.5}}),
    Train(1, 0, 0.1, MODEL, {}, [], True),
    MODEL,
    frozenset(MODEL),
    extras=False,
)


def packed(payload):
    return wire.encode(update(MODEL, change={}, packed={"": as_tensor(payload)}))


def test_a_payload_that_would_swell_is_refused_unopened():
    with pytest.raises(checks.Unusable, match="wrong length"):
        EXPECTED.updates("a", packed(zstandard.compress(bytes(1 << 26))), 20)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.data())
def test_damaged_answers_and_invitations_never_crash(tmp_path_factory, data):
    def damaged(content):
        content = bytearray(content)
        for _ in range(data.draw(st.integers(1, 3))):
            place = data.draw(st.integers(0, len(content) - 1))
            content[place : place + data.draw(st.integers(0, 2))] = data.draw(st.binary(max_size=2))
        return bytes(content)

    payload = checks.uplink(EXPECTED.experiment).encode({"w": torch.arange(300.0)[None]})[0]
    inner = zstandard.compress(damaged(zstandard.decompress(payload)))
    for content in (damaged(packed(payload)), packed(damaged(payload)), packed(inner)):
        try:
            assert EXPECTED.updates("a", content, 20).change["w"].shape == (1, 300)
        except checks.Unusable as error:
            assert str(error).startswith("it")
    path = tmp_path_factory.getbasetemp() / "invitation.json"
    path.write_bytes(damaged(Invitation(1, "r", "n", "https://h:1", "c", "s3cret").text().encode()))
    try:
        assert Invitation.read(path).url.startswith("https://")
    except covey.CoveyError as error:
        assert "s3cret" not in str(error)


def test_a_simulated_run_takes_no_invitations():
    result = run(data=blobs())
    with pytest.raises(covey.CoveyError, match="simulated run"):
        covey.invite("a", out=result.path, url="https://127.0.0.1:1")
    with pytest.raises(covey.CoveyError, match="https://HOST:PORT"):
        covey.invite("a", out="new", url="http://127.0.0.1:1")
