"""The ServerApp: Covey's round loop, with Flower's `Grid` carrying the desk's tasks."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid, ServerApp
from pydantic import TypeAdapter

from covey.api.result import Progress
from covey.devices import admission
from covey.devices.conducting import Conductor
from covey.devices.flower.app import EXPERIMENT
from covey.devices.flower.client import RECORD
from covey.errors import CoveyError
from covey.federation.orders import Order
from covey.files import write_atomically
from covey.fleets.network.desk import Desk
from covey.fleets.network.protocol import Hello, Terms
from covey.fleets.network.seats import Seat
from covey.models.building import UserCode
from covey.runs.folder import SERVER, RunFolder

_POLL = 0.1  # seconds
_GONE = (
    ErrorCode.NODE_UNAVAILABLE,
    ErrorCode.MESSAGE_UNAVAILABLE,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
)


def server_app(app: Path) -> ServerApp:
    """The ServerApp of the app in this folder."""
    server = ServerApp()

    @server.main()
    def main(grid: Grid, context: Context) -> None:
        folder = RunFolder(str(context.run_config["out"]))
        folder.check_free(bool(context.run_config["resume"]))
        settings = admission.for_devices(app / EXPERIMENT, {}, "flower")
        bridge = Bridge(grid, _run_name(folder), 0 if folder.started else settings.fleet.nodes or 1)
        conductor = Conductor(settings, UserCode(), None, folder, bridge)
        conductor.conduct(bridge.carrying(conductor.desk), _show, None)
        print(f"The run is in {folder.path}", flush=True)

    return server


class Bridge:
    """Seats nodes at the desk under their own stable names, since Flower's ids change.

    It is the desk's list of guests too: every node that has said its name.
    """

    def __init__(self, grid: Grid, run: str, nodes: int) -> None:
        self._grid, self._run, self._least = grid, run, nodes
        self._names: dict[str, bool] = {}
        self._seats: dict[int, tuple[Seat, str]] = {}
        self._open: dict[str, tuple[int, Order | None]] = {}
        """For each message without a reply: its node, and its order unless it asks who is there."""

    def refresh(self) -> bool:
        """A node may have come at any time."""
        return True

    def devices(self) -> dict[str, bool]:
        """Flower has let them in, so all are invited."""
        return dict(self._names)

    def holder(self, secret: str) -> str:
        """Flower has checked the node, so its name will do."""
        return secret

    @contextmanager
    def carrying(self, desk: Desk) -> Iterator[None]:
        """Seat the nodes that are there, and then poll on another thread."""
        ended = threading.Event()

        def poll() -> None:
            try:
                while not ended.wait(_POLL):
                    self._step(desk)
            except Exception as error:
                desk.fail(error)

        self._step(desk)
        while len(self._seats) < self._least or any(not it for _, it in self._open.values()):
            time.sleep(_POLL)
            self._step(desk)
        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _step(self, desk: Desk) -> None:
        online = set(self._grid.get_node_ids())
        self._open = {key: it for key, it in self._open.items() if it[0] in online}
        busy = {node for node, _ in self._open.values()}
        for node in sorted(online):
            if node not in self._seats:
                if node not in busy:
                    self._push(desk, node, None, {})
            elif (
                self._seats[node][0].session == self._seats[node][1]
            ):  # or a newer node has its name
                desk.hear(*self._seats[node])
                seat = self._seats[node][0]
                if node not in busy and not seat.done and (found := desk.next(seat)):
                    order = TypeAdapter(Order).dump_json(found[0])
                    self._push(desk, node, found[0], {"order": order, "task": found[1]})
        for reply in self._grid.pull_messages(list(self._open)) if self._open else ():
            self._take(desk, *self._open.pop(reply.metadata.reply_to_message_id), reply)

    def _push(self, desk: Desk, node: int, order: Order | None, content: dict[str, Any]) -> None:
        content = content | {"run": self._run, "terms": TypeAdapter(Terms).dump_json(desk.terms)}
        message = Message(RecordDict({RECORD: ConfigRecord(content)}), node, "query")
        for key in self._grid.push_messages([message]):
            self._open[key] = node, order

    def _take(self, desk: Desk, node: int, order: Order | None, reply: Message) -> None:
        if reply.has_error():
            if reply.error.code in _GONE:
                return
            raise CoveyError(f"Node {node} failed: {reply.error.reason}")
        said: Any = reply.content.config_records[RECORD]
        if "error" in said:
            raise CoveyError(f"Node {said.get('name', node)!r} cannot take part: {said['error']}.")
        if order:
            answer = said["answer"] if len(said["answer"]) <= desk.most else None
            desk.take(self._seats[node][0], order.ticket, answer, said["seconds"])
            return
        self._names[said["name"]] = True
        seat = desk.identify(said["name"])
        assert seat
        if seat.session and not desk.holdings():
            raise CoveyError(f"Two nodes are named {seat.name!r}.")
        try:
            self._seats[node] = (
                seat,
                desk.join(seat, TypeAdapter(Hello).validate_json(said["hello"])),
            )
        except CoveyError as error:
            raise CoveyError(f"Node {seat.name!r} cannot take part. {error}") from None


def _run_name(folder: RunFolder) -> str:
    """By which a node finds its state again when the run is resumed."""
    (folder.path / SERVER).mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (path := folder.path / SERVER / "run").exists():
        write_atomically(path, secrets.token_hex(16))
    return path.read_text()


def _show(now: Progress) -> None:
    print(f"Round {now.round}/{now.rounds}", flush=True)
