"""What doctor makes of cards, drivers and links, as far as a machine without a card can show."""

import os

import pytest
import torch
from torch.overrides import TorchFunctionMode

from jsvc.schemas.errors import RunError
from jsvc.service.cluster.cards import Card
from jsvc.service.doctor.card_findings import (
    exchange_between_ranks,
    judge_arithmetic,
    judge_driver,
    judge_links,
    linked_cuda,
)
from jsvc.service.doctor.checks import examine_machine
from jsvc.workers.devices.card_check import check_arithmetic

CARDS = [Card(index, f"GPU-{index}", "NVIDIA RTX A6000", 49140, "580.65.06", frozenset()) for index in range(3)]
DAMAGED = "64 bytes copied from device 0 to 1 arrived damaged. Try NCCL_P2P_DISABLE=1."


def test_a_card_that_is_listed_but_can_not_compute_is_a_fault_and_the_old_driver_is_named(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\n[ $1 = topo ] || echo '99, GPU-abc, 49140, 550.54.15, NVIDIA RTX A6000'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    cards, driver, *_ = [finding.detail for finding in examine_machine() if finding.verdict == "fault"]
    assert cards.startswith("torch can use 0 of 1 cards. On card 99: torch.float32 can't be computed: ")
    assert driver.startswith("torch is built for CUDA 13, which needs driver 580 or newer, not 550.54.15.")


def test_one_wrong_number_in_a_product_is_found():
    class OneWrongNumber(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if function.__name__ == "matmul" and result.dtype == torch.bfloat16:
                result[7, 7] += 1
            return result

    check_arithmetic("cpu")
    with OneWrongNumber(), pytest.raises(RunError, match="bfloat16 came out wrong"):
        check_arithmetic("cpu")


def test_only_the_cards_that_failed_are_named():
    assert judge_arithmetic(CARDS, ["", "", ""]).verdict == "ok"
    finding = judge_arithmetic(CARDS, ["out of memory.", "", "out of memory."])
    assert finding[1:] == ("fault", "torch can use 1 of 3 cards. On card 0, 2: out of memory.")


@pytest.mark.parametrize(
    ("driver", "builds", "torch_computes", "verdicts"),
    [
        ("580.65.06", {"torch": 13, "vLLM": 13}, True, ["ok", "ok"]),
        ("575.57.08", {"torch": 12, "vLLM": 13}, True, ["ok", "fault"]),
        ("575.57.08", {"torch": 13, "vLLM": 13}, False, ["fault", "fault"]),
        ("535.161.08", {"torch": 13, "vLLM": 13}, True, ["ok", "ok"]),  # With NVIDIA's compatibility package.
        ("520.61.05", {"torch": 12}, False, ["fault"]),
        ("580.65.06", {"torch": 13}, False, ["ok"]),  # The cards' fault lies elsewhere.
        ("580.65.06", {"torch": 14}, False, ["note"]),
    ],
)
def test_the_driver_is_held_to_each_packages_own_cuda(driver, builds, torch_computes, verdicts):
    assert [finding.verdict for finding in judge_driver(driver, builds, torch_computes)] == verdicts


def test_vllms_cuda_is_read_from_its_compiled_modules(tmp_path):
    (tmp_path / "_A.abi3.so").write_bytes(b"\x7fELF\0libtorch.so\0")
    assert linked_cuda(tmp_path) is None
    (tmp_path / "_C.abi3.so").write_bytes(b"\x7fELF\0libtorch.so\0libcudart.so.13\0")
    assert linked_cuda(tmp_path) == 13


def test_the_advice_on_links_is_only_what_can_still_help():
    ranks, direct = judge_links(DAMAGED, DAMAGED, p2p_disabled=False)
    assert (ranks.verdict, direct.verdict) == ("fault", "fault")
    assert "NCCL_P2P_DISABLE=1" in ranks.detail and "NCCL_P2P_DISABLE" not in direct.detail
    assert [finding.verdict for finding in judge_links(DAMAGED, "", p2p_disabled=True)] == ["ok", "note"]
    assert not any("NCCL_P2P_DISABLE" in finding.detail for finding in judge_links(DAMAGED, DAMAGED, p2p_disabled=True))


@pytest.mark.slow
def test_ranks_meet_and_exchange_data_and_ranks_without_their_cards_say_so():
    absent = [Card(index, "", "", 0, "", frozenset()) for index in (98, 99)]
    assert exchange_between_ranks(absent, gpu=False) == ""
    assert exchange_between_ranks(absent)
