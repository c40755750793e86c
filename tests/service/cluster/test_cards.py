"""Cards and bridges, from a stand-in for nvidia-smi that prints what the real one does."""

import json
import os
import socket

import psutil
import pytest
import torch
from studies import jsvc

from jsvc.schemas.errors import InputError
from jsvc.service.cluster.cards import by_bridge, read_cards
from jsvc.service.cluster.standing import environment, own_ip, plan_nodes
from jsvc.workers.devices.machine import this_machine

LISTING = "".join(f"{n}, GPU-{n}abc, 49140, 580.65.06, NVIDIA RTX A6000\n" for n in range(5))
MATRIX = """\
\t\x1b[4mGPU0\tGPU1\tGPU2\tGPU3\tGPU4\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m
GPU0\t X \tPHB\tNV4\tSYS\tSYS\tPIX\t0-15\t0\t\tN/A
GPU1\tPHB\t X \tSYS\tSYS\tNV4\tSYS\t0-15\t0\t\tN/A
GPU2\tNV4\tSYS\t X \tPHB\tSYS\tSYS\t16-31\t1\t\tN/A
GPU3\tSYS\tSYS\tPHB\t X \tNODE\tSYS\t16-31\t1\t\tN/A
GPU4\tSYS\tNV4\tSYS\tNODE\t X \tSYS\t16-31\t1\t\tN/A
NIC0\tPIX\tSYS\tSYS\tSYS\tSYS\t X

Legend:

  NV#  = Connection traversing a bonded set of # NVLinks
"""


@pytest.fixture(autouse=True)
def nvidia_smi(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\nif [ $1 = topo ]; then echo '{MATRIX}'; else echo '{LISTING}'; fi\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("JSVC_HOME", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return program


@pytest.mark.parametrize(
    ("chosen", "groups"),
    [(None, [[0, 2], [1, 4], [3]]), ("4,0,GPU-1a,3", [[4, 1], [0, 3]]), ("0,1", [[0, 1]]), ("", []), ("-1", [])],
)
def test_the_cards_of_a_bridge_stand_together_and_hidden_cards_stay_hidden(chosen, groups, monkeypatch):
    if chosen is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    assert [[card.index for card in group] for group in by_bridge(read_cards())] == groups


def test_each_bridge_is_a_node_with_its_share_of_the_cores():
    def plan(split):
        nodes = plan_nodes(read_cards(), 20, split)
        assert all(node["labels"] == {"jsvc/card-gib": "47.99"} for node in nodes)
        return [(node["environment"]["CUDA_VISIBLE_DEVICES"], node["cards"], node["cores"]) for node in nodes]

    assert plan(split=True) == [("0,2", 2, 8), ("1,4", 2, 8), ("3", 1, 4)]
    assert plan(split=False) == [("0,2,1,4,3", 5, 20)]


def test_a_driver_that_does_not_work_gives_no_cards(nvidia_smi):
    nvidia_smi.write_text("#!/bin/sh\necho 'NVIDIA-SMI has failed'; exit 9\n")
    assert read_cards() == []


def test_only_an_address_of_this_machine_opens_the_cluster_and_the_token_stays_on(tmp_path, monkeypatch):
    interface = psutil.net_if_addrs().popitem()[1][0]._replace(family=socket.AF_INET, address="192.0.2.7")
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {"eth0": [interface]})
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    assert [own_ip(name) for name in ("192.0.2.7", "127.0.1.1")] == ["192.0.2.7", "127.0.0.1"]
    with pytest.raises(InputError, match=r"Choose from: 192\.0\.2\.7"):
        own_ip("0.0.0.0")
    for ip, opened in (("127.0.0.1", "0"), ("192.0.2.7", "1")):
        variables = environment(ip, str(tmp_path), "token")
        assert (variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"], variables["RAY_AUTH_MODE"]) == (opened, "token")


def test_a_name_that_means_loopback_here_is_pointed_out(monkeypatch, capsys):
    monkeypatch.setattr(socket, "gethostbyname", lambda name: "127.0.1.1")
    assert own_ip("localhost") == own_ip("127.0.1.1") == "127.0.0.1" and not capsys.readouterr().err
    assert own_ip("node1") == "127.0.0.1"
    assert "'node1' is 127.0.1.1 on this machine, where no other can reach it" in capsys.readouterr().err


def test_cards_that_cuda_refuses_are_an_error_that_names_the_driver(monkeypatch):
    def refuse(card):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", refuse)
    with pytest.raises(InputError, match=r"cards that torch can't use .*too old.* Install a driver"):
        this_machine()


@pytest.mark.slow
def test_up_gives_ray_a_node_for_each_bridge_and_doctor_sees_that_torch_has_no_such_cards(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "token")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2,4")
    try:
        assert "cards 0,2 and one on cards 1,4" in jsvc("up", "--port=0", "--cores=2").stderr
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        result = jsvc("doctor", "--json", "--store", tmp_path)
    finally:
        jsvc("down")
    findings = [(row["check"], row["detail"]) for row in json.loads(result.stdout)]
    assert [detail.split(": ")[1] for check, detail in findings if check == "node"] == [
        "1 cores, 2 cards of 48 GiB"
    ] * 2
    assert result.exit_code == 1 and ("NVLink", "0+2, 1+4") in findings and "torch can use" in dict(findings)["cards"]
