"""The files in deploy/. The Slurm script runs in bash, among programs that answer as Slurm's and Debian's do."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

DEPLOY = Path(__file__).parents[1] / "deploy"
PROGRAMS = {
    "scontrol": 'echo "NodeName=$3 Arch=x86_64"; echo "   NodeAddr=host1 NodeHostName=host1 Version=24.05"',
    "srun": 'while [[ $1 == --* ]]; do shift; done; HOST=host2 exec "$@"',
    # A host's own name is on loopback, in its own /etc/hosts alone.
    "getent": """[[ $2 == host1 ]] || exit 2
        if [[ $HOST == host1 ]]; then found=127.0.1.1; else found=$SEEN_FROM_OTHERS; fi
        [[ $found ]] && printf '%s       STREAM host1\\n%s       DGRAM\\n' "$found" "$found\"""",
    "sleep": "true",
    "jsvc": """echo "$HOST $*" >> "$CALLS"
        if [[ $2 == --listen ]]; then echo "http://$3:1"; fi
        while [[ $1 == submit && $SLURM_JOB_NUM_NODES != 1 ]] && ! grep -q join "$CALLS"; do sleep; done""",
}


def run_allocation(folder, nodes, seen_from_others):
    for name, body in PROGRAMS.items():
        (folder / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (folder / name).chmod(0o755)
    (calls := folder / "calls").touch()
    variables = {
        "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
        "CALLS": str(calls),
        "HOST": "host1",
        "SEEN_FROM_OTHERS": seen_from_others,
        "SLURMD_NODENAME": "gpu-a",
        "SLURM_JOB_ID": "7",
        "SLURM_JOB_NUM_NODES": str(nodes),
        "SLURM_CPUS_PER_TASK": "8",
    }
    command = ["bash", DEPLOY / "slurm.sbatch", "spec.yaml"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    return done, calls.read_text().splitlines()


def test_the_head_listens_where_the_other_nodes_find_it(tmp_path):
    done, calls = run_allocation(tmp_path, 4, "192.0.2.7")
    assert done.returncode == 0, done.stderr
    assert calls[0] == "host1 up --listen 192.0.2.7 --port 0 --cores 8" and calls[-1] == "host1 down"
    assert sorted(calls[1:-1]) == [
        "host1 submit --address http://192.0.2.7:1 spec.yaml",
        "host2 up --join http://192.0.2.7:1 --cores 8",
    ]


def test_an_allocation_of_one_node_stays_on_loopback(tmp_path):
    done, calls = run_allocation(tmp_path, 1, "192.0.2.7")
    assert done.returncode == 0 and calls[0].startswith("host1 up --listen 127.0.0.1 ") and len(calls) == 3


@pytest.mark.parametrize("seen_from_others", ["", "127.0.1.1"])
def test_an_allocation_whose_nodes_cannot_find_the_head_ends_at_once(seen_from_others, tmp_path):
    done, calls = run_allocation(tmp_path, 4, seen_from_others)
    assert done.returncode == 1 and "find no address for 'host1'" in done.stderr and calls == ["host1 down"]


def test_every_pod_asks_for_disk_and_mounts_the_shared_claim_as_its_users_cache():
    claim, cluster = yaml.safe_load_all((DEPLOY / "kuberay.yaml").read_text())
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    assert "--uid 1000 jsvc" in (DEPLOY / "Dockerfile").read_text()
    for group in (cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        (container,), volumes = pod["containers"], {volume["name"]: volume for volume in pod["volumes"]}
        mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in container["volumeMounts"]}
        assert mounted["/home/jsvc/.cache"]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
        assert pod["securityContext"]["fsGroup"] == 1000 and "ephemeral-storage" in container["resources"]["requests"]
