"""The ClientApp. Flower starts a process for each message, so all that it keeps is on disk."""

from pathlib import Path
from time import perf_counter
from typing import Any

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from platformdirs import user_data_path
from pydantic import TypeAdapter
from xxhash import xxh3_64_hexdigest

from covey.clients.policy import Floor
from covey.clients.runtime import tuned
from covey.devices import outcome
from covey.devices.flower.app import CODE, EXPERIMENT
from covey.devices.home import Home
from covey.devices.member import Choices, Member, farewell
from covey.errors import CoveyError
from covey.experiment.loading import load
from covey.federation.messages import Setup
from covey.federation.orders import Finish, Order
from covey.files import write_atomically
from covey.fleets.network.protocol import Terms
from covey.runs.resuming import dotted
from covey.updates import wire

RECORD = "covey"


def client_app(app: Path) -> ClientApp:
    """The ClientApp of the app in this folder."""
    client = ClientApp()

    @client.query()
    def query(message: Message, context: Context) -> Message:
        reply = _reply(app, message.content.config_records[RECORD], dict(context.node_config))
        return Message(RecordDict({RECORD: ConfigRecord(reply)}), reply_to=message)

    return client


def _reply(app: Path, asked: Any, node: dict[str, Any]) -> dict[str, Any]:
    if not ("name" in node and "data" in node):
        return {"error": """it needs --node-config 'name="NAME" data="PATH"'"""}
    name, began = str(node["name"]), perf_counter()
    root = Path(node.get("state") or user_data_path("covey") / "flower").expanduser()
    home = Home(root / xxh3_64_hexdigest(f"{asked['run']}/{name}".encode()), asked["run"], name)
    with home.open():
        try:
            offered = TypeAdapter(Terms).validate_json(asked["terms"])
            member = Member(home, offered, _choices(app, node), accept_changes=True)
            if "task" not in asked:
                return {"name": name, "hello": member.greeting()}
            with tuned(1, member.host.experiment.device):
                answer = _answer(home, member, asked)
        except CoveyError as error:
            print(f"Error: {error}", flush=True)
            return {"name": name, "error": farewell(home, error)}
    return {"answer": answer, "seconds": perf_counter() - began}


def _answer(home: Home, member: Member, asked: Any) -> bytes:
    order, kept = TypeAdapter(Order).validate_json(asked["order"]), home.path / "setup.safetensors"
    device, sets_up = member.device, wire.kind_of(asked["task"]) == Setup.__name__
    if kept.exists() and not sets_up:
        device.answer(order, wire.decode(kept.read_bytes(), Setup))
    answer = member.answer(order, asked["task"])
    if sets_up or (device.setup and member.host.experiment.compression.active):
        write_atomically(kept, wire.encode(device.setup_now()), private=True)
    if wire.kind_of(asked["task"]) == Finish.__name__:
        outcome.fine_tune(home.path, member.site)
        print(f"The final model is in {home.path / outcome.MODEL}", flush=True)
    return answer


def _choices(app: Path, node: dict[str, Any]) -> Choices:
    """The node's own settings. Code comes from the app, which the node's owner let Flower run."""
    own = {key: it for key, it in dotted(load(app / EXPERIMENT).table()) if key in CODE}
    own |= {key: value for key, value in node.items() if "." in key}
    pairs = (pair.partition(":") for pair in str(node.get("rename", "")).split(",") if pair)
    return Choices(
        node["data"],
        set=own,
        rename={old: new for old, _, new in pairs},
        evaluate_only=bool(node.get("evaluate-only")),
        floor=Floor.of(node.get("max-epsilon"), node.get("max-delta")),
    )
