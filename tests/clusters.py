"""Programs that start Ray or Flower. `test_fleets.py` runs them cut off from the network."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from network import until

import covey

PROGRAMS = Path(sys.executable).parent


def ray_with_a_node_killed():
    """Two real nodes, of which the second dies in round 2, once that has been sent its task."""
    import ray
    from ray.cluster_utils import Cluster

    from covey.fleets.ray import RayFleet

    small = {"num_cpus": 1, "object_store_memory": 100 << 20}
    cluster = Cluster(head_node_args=small | {"include_dashboard": False}, initialize_head=True)
    try:
        second, exchange, wait = cluster.add_node(**small), RayFleet.exchange, ray.wait
        cluster.wait_for_nodes()
        options = {"fleet.kind": "ray", "fleet.address": cluster.address}
        ray.init(cluster.address, _node_ip_address="127.0.0.1", log_to_driver=False)
        covey.sweep("e.toml", set=options | {"rounds": 1}, seeds=2, out="sweep")
        # Only with both cores free is each node sure to get an actor.
        until(lambda: ray.available_resources().get("CPU") == 2)

        def kill_then_wait(calls):
            ray.wait = wait
            cluster.remove_node(second, allow_graceful=False)
            return wait(calls)

        def killing(fleet, task, clients):
            if type(task).__name__ == "Train" and task.round == 2:
                ray.wait = kill_then_wait
            return exchange(fleet, task, clients)

        RayFleet.exchange = killing
        covey.run("e.toml", set=options, out="run")
    finally:
        ray.shutdown()
        cluster.shutdown()


def flower():
    """A real SuperLink, and a SuperNode for each client."""
    Path("flwr").mkdir()
    Path("flwr/config.toml").write_text(
        '[superlink]\ndefault = "here"\n[superlink.here]\n'
        'address = "127.0.0.1:8000"\ninsecure = true'
    )
    os.environ.update(
        FLWR_HOME=str(Path("flwr").absolute()), PATH=f"{PROGRAMS}:{os.environ['PATH']}"
    )
    with ExitStack() as stack:

        def start(*words):
            process = subprocess.Popen(words, start_new_session=True)
            stack.callback(os.killpg, process.pid, signal.SIGKILL)

        start("flower-superlink", "--insecure")
        files = sorted(Path("clients").absolute().iterdir())
        for port, file in enumerate(files, 9100):
            own = f'name="{file.stem}" data="{file}" state="{Path("nodes").absolute()}"'
            link = "--insecure", "--superlink", "127.0.0.1:8000"
            start("flower-supernode", *link, "--port", str(port), "--node-config", own)
        until(lambda: time.sleep(0.5) or not subprocess.run(["flwr", "list", "here"]).returncode)
        options = {"fleet.kind": "flower", "fleet.address": "here", "fleet.nodes": len(files)}
        covey.run("e.toml", set=options, out="run")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
