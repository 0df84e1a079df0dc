"""Covey's server and devices. They are forked from one process, so 200 share one copy of torch."""

import json
import logging
import multiprocessing
import os
import time
from pathlib import Path

import numpy as np
from torch import nn

import covey

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["covey.devices.joining", "covey.devices.serving"])


def small() -> nn.Module:
    return nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4))


def samples(number: int) -> tuple[np.ndarray, np.ndarray]:
    """One batch, so that a round is all overhead."""
    y = np.arange(16) % 4
    return (np.random.default_rng(number).normal(size=(16, 16)) + y[:, None]).astype("f4"), y


def _quietly(function: str, namespace: str | None, *arguments: object, **options: object) -> None:
    if namespace:
        import ctypes

        descriptor = os.open(namespace, os.O_RDONLY)
        if ctypes.CDLL(None).setns(descriptor, 0):
            raise OSError("cannot enter the network namespace")
    logging.getLogger("covey").setLevel(logging.ERROR)
    getattr(covey, function)(*arguments, **options)


class Deployment:
    """One run in a folder. `namespace` is the devices' network, if not this process's."""

    def __init__(
        self, folder: Path, devices: int, settings: dict, listen: str, namespace: str | None = None
    ) -> None:
        self.folder, self.run, self.settings = folder, folder / "run", settings
        self.listen, self.namespace = listen, namespace
        self.clients = {f"device-{number}": samples(number) for number in range(devices)}
        self.processes: dict[str, multiprocessing.process.BaseProcess] = {}
        for name in self.clients:
            invitation = covey.invite(name, out=self.run, url=f"https://{listen}")
            (folder / f"{name}.json").write_text(invitation)
        for name in ["server", *self.clients]:
            self.start(name)

    def start(self, name: str) -> None:
        if name == "server":
            arguments = "serve", None, self.settings
            options = {"out": self.run, "listen": self.listen, "resume": True}
        else:
            arguments = "join", self.namespace, self.folder / f"{name}.json"
            options = {"data": self.clients[name], "state": self.folder / name, "report": False}
        self.processes[name] = _PROCESSES.Process(
            target=_quietly, args=arguments, kwargs=options | {"model": small}, daemon=True
        )
        self.processes[name].start()

    def kill_and_restart(self, name: str) -> None:
        self.processes[name].kill()
        self.processes[name].join()
        self.start(name)

    def records(self) -> list[dict]:
        path = self.run / "rounds.jsonl"
        return [*map(json.loads, path.read_text().split("\n")[:-1])] if path.exists() else []

    def wait_for(self, round: int) -> None:
        while len(self.records()) < round:
            if failed := [name for name, it in self.processes.items() if it.exitcode]:
                raise RuntimeError(f"{failed[0]} failed")
            time.sleep(0.05)

    def end(self) -> list[dict]:
        """Wait until every process has exited cleanly."""
        for name, process in self.processes.items():
            process.join()
            if process.exitcode:
                raise RuntimeError(f"{name} exited with {process.exitcode}")
        return self.records()

    def gap_to_simulation(self) -> float:
        """The largest difference of a weight from that of the same run, simulated."""
        simulated = covey.run(
            self.settings, data=self.clients, model=small, out=self.folder / "simulated"
        ).model.state_dict()
        served = covey.Result(self.run, small).model.state_dict()
        return max(float((served[key] - it).abs().max()) for key, it in simulated.items())
