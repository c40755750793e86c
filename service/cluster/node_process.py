"""The process that `jsvc up` leaves behind. It starts this machine's Ray nodes, and they end when it does.

It does what `ray start --block` does. That command can't add a node on loopback, and it opens fixed ports, which keep
two nodes off one machine.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.utils import write_ray_address


def _start(folder: str, plan: dict[str, Any], node_plan: dict[str, Any], gcs: str | None) -> Node:
    """Start one Ray node, which joins the cluster at `gcs`, or without that is its head."""
    os.environ.update(node_plan["environment"])
    head = {
        "gcs_server_port": plan.get("gcs_port"),
        "include_dashboard": True,  # It serves the Jobs API.
        "dashboard_host": plan["ip"],
        "dashboard_port": plan.get("port"),
        "no_monitor": True,  # The autoscaler's.
    }
    parameters = RayParams(
        node_ip_address=plan["ip"],
        node_name=os.uname().nodename,
        num_cpus=node_plan["cores"],
        num_gpus=node_plan["cards"],
        labels=node_plan["labels"],
        object_store_memory=node_plan["object_memory"],
        temp_dir=folder,
        dashboard_agent_listen_port=0,
        **({"gcs_address": gcs} if gcs else head),
    )
    return Node(parameters, head=not gcs, shutdown_at_exit=False, spawn_reaper=True)


def main(folder: str, plan: dict[str, Any]) -> None:
    """Start the nodes, leave a file `ready` in the folder, and wait for SIGTERM or the end of a process of Ray."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    nodes: list[Node] = []
    try:
        for node_plan in plan["nodes"]:
            nodes.append(_start(folder, plan, node_plan, nodes[0].gcs_address if nodes else plan.get("gcs")))
        write_ray_address(nodes[0].gcs_address, folder)  # It is how a job finds this cluster, and no other.
        Path(folder, "ready").touch()
        while not (dead := [name for node in nodes for name, _ in node.dead_processes() if name != "log_monitor"]):
            time.sleep(1)
        sys.exit(f"Ray's {dead[0]} has ended")
    finally:
        for node in reversed(nodes):
            node.kill_all_processes(check_alive=False, allow_graceful=True)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
