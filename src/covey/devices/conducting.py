"""The server's side of a run on real devices, however its tasks reach them."""

import json
import logging
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

from pydantic import TypeAdapter

from covey.api.result import OnRound, report
from covey.api.simulation import Simulation
from covey.clients.host import Host
from covey.clients.runtime import tuned
from covey.data.findings import Findings
from covey.data.loading import Loaded
from covey.devices import admission, board, terms
from covey.devices.board import OnDevices
from covey.errors import CoveyError, DivergedError, listing
from covey.experiment.schema import Experiment
from covey.federation.orders import Finish
from covey.federation.server import Server
from covey.files import only_writer, stored, write_atomically
from covey.fleets.network.desk import Desk, Guests
from covey.fleets.network.protocol import Hello, Terms
from covey.fleets.remote import RemoteFleet, kept_moments
from covey.models.building import UserCode
from covey.runs import resuming
from covey.runs.folder import SERVER, RunFolder
from covey.runs.ledger import Ledger
from covey.strategies import Correction, Strategy
from covey.updates import wire

log = logging.getLogger("covey")

_OUTCOME = ("status", "reason", "rounds", "threshold", "forecast", "privacy")


@dataclass(frozen=True)
class Agreed:
    """`server/agreed.json`: the terms that the run began on, and a site's reading of them."""

    terms: Terms
    hello: Hello


_AGREED = TypeAdapter(Agreed)


class Conductor:
    """Holds the terms and the desk, at which some means of transport seats the devices."""

    def __init__(
        self,
        experiment: Experiment,
        code: UserCode,
        strategy: Strategy | None,
        folder: RunFolder,
        guests: Guests,
    ) -> None:
        experiment = experiment.model_copy(update={"device": "cpu"}).with_("fleet", workers=1)
        self._plan = Simulation(Loaded(experiment, {}, Findings(), ""), code, None, strategy)
        self._folder, self.experiment = folder, self._plan.resolve()[0]
        offered = terms.offer(self.experiment, terms.in_python(code, strategy))
        self.desk = Desk(
            guests, offered, self.experiment.availability, partial(admission.admit, self.experiment)
        )

    def conduct(
        self,
        transport: AbstractContextManager[object],
        on_round: OnRound | None,
        on_devices: OnDevices | None,
    ) -> None:
        """Start the transport once all is checked, train, and hand each device the final model."""
        folder, desk = self._folder, self.desk
        busy = f"{folder.path} is being served already."
        with only_writer(folder.path / SERVER / ".serving-lock", busy):
            agreed = _resumed(folder, desk) if folder.started else None
            ended = _has_ended(folder, self.experiment)
            with tuned(1, "cpu"), transport, board.showing(desk, folder, on_devices):
                try:
                    if not ended:
                        _train(self._plan, folder, desk, agreed or _gather(folder, desk), on_round)
                except CoveyError as error:
                    if isinstance(error, DivergedError) or not folder.started:  # past resuming
                        why = "Training diverged." if folder.started else "Its owner knows why."
                        desk.finish(wire.encode(Finish({}, "{}", why)), {}, linger=False)
                    raise
                if ended:  # in case a crash came between the summary and the report
                    report(folder.path)
                _hand_out(folder, desk)


def _has_ended(folder: RunFolder, settings: Experiment) -> bool:
    summary = folder.summary() if folder.started else None
    if not summary or summary["status"] in ("diverged", "stopped"):
        return False
    return summary["status"] != "finished" or summary["rounds"] == settings.rounds


def _gather(folder: RunFolder, desk: Desk) -> Agreed:
    hellos = desk.gather()
    admission.mention_lone_classes(hellos)
    if not (training := [it for it in hellos.values() if "train" in it.holding.samples]):
        raise CoveyError("Every device has joined for evaluation only, so none can train.")
    tested = [it for it in hellos.values() if "test" in it.holding.samples]
    if "holdout" in desk.terms.settings["split"] and not tested:
        raise CoveyError("split.holdout: no device has such data.")
    first = next((it for it in training if it in tested), training[0])
    ways = list(dict.fromkeys(it.split[:500] for it in tested or [first]))
    shapes = sorted({tuple(shape) for it in hellos.values() for shape in it.readings})
    first = replace(first, split=" ".join(ways[:3]), readings=[*map(list, shapes)])
    agreed = Agreed(desk.terms, first)
    write_atomically(folder.path / SERVER / "agreed.json", _AGREED.dump_json(agreed))
    return agreed


def _resumed(folder: RunFolder, desk: Desk) -> Agreed:
    """Check the settings before any device sees them, and expect the run's devices back."""
    with stored(folder.path / SERVER / "agreed.json") as text:
        agreed = _AGREED.validate_json(text)
    changed = terms.changes(agreed.terms, desk.terms)
    if others := [words for key, words in changed.items() if key != "rounds"]:
        raise CoveyError(f"Cannot resume with other settings: {listing(others, 3)}.")
    holdings, summary = folder.facts().holdings, folder.summary()
    hellos = {name: replace(agreed.hello, holding=held) for name, held in holdings.items()}
    over = summary and folder.experiment().rounds == desk.terms.settings["rounds"]
    desk.seat_again(hellos, board.done(folder) if over else [])
    return agreed


def _train(
    plan: Simulation, folder: RunFolder, desk: Desk, agreed: Agreed, on_round: OnRound | None
) -> None:
    settings = terms.adopt(plan.loaded.experiment, agreed.hello.settings)
    if folder.started:
        settings = resuming.inherit(settings, folder.experiment())
    plan = replace(
        plan,
        loaded=Loaded(settings, {}, Findings(readings=agreed.hello.readings), agreed.hello.split),
        problem=folder.facts().problem if folder.started else None,
        fleet=lambda host, archive: nullcontext(RemoteFleet(desk, host, archive)),
    )
    plan.run(folder, resume=True, on_round=on_round)


def _hand_out(folder: RunFolder, desk: Desk) -> None:
    """Offer the stored final model, which a device that has restarted needs setting up for."""
    ledger, experiment = Ledger(folder), folder.experiment()
    last, host = ledger.recover(), Host(experiment, UserCode(), Correction(), None)
    server = Server(RemoteFleet(desk, host, ledger.archive), experiment)
    server.set_up(experiment, folder.facts().problem, last.model, {})
    summary = folder.summary() or {}
    outcome = {key: summary[key] for key in _OUTCOME if key in summary}
    if "forecast" in outcome:
        outcome["forecast"] = {"band": outcome["forecast"].get("band")}
    finish = wire.encode(Finish(last.model.shared, json.dumps(outcome)))
    if absent := desk.finish(finish, kept_moments(ledger.archive), linger=True):
        log.warning(
            "%s did not come for the final model. To offer it again, serve with --resume.",
            listing(absent),
        )
