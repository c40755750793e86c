"""What `jsvc doctor` checks of the cards: that each computes, that the driver is new enough, and their links."""

import mmap
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from ...schemas.runtime.hardware import peer_copies_are_off
from ..cluster.cards import Card, by_bridge, read_cards, visible
from ..cluster.timeouts import patience_seconds
from .finding import Finding

# By CUDA's major version, from NVIDIA's table of minor version compatibility.
_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}


def examine_cards() -> Iterator[Finding]:
    """Yield the findings on this machine's cards, their driver and their links."""
    if not (cards := read_cards()):
        yield Finding("cards", "note", "nvidia-smi shows none, so this machine runs models on its CPU.")
        return
    kinds = Counter(f"{card.name} ({card.mebibytes / 1024:.0f} GiB)" for card in cards)
    listed = ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
    yield Finding("cards", "ok", f"{listed}, driver {cards[0].driver}")
    groups = [group for group in by_bridge(cards) if any(card.index in group[0].bridged for card in group)]
    if groups:
        yield Finding("NVLink", "ok", ", ".join("+".join(str(card.index) for card in group) for group in groups))
    elif len(cards) > 1:
        yield Finding("NVLink", "note", "no bridge, so a pair's ranks talk over PCIe.")

    import torch  # Which does not start CUDA.

    if not torch.version.cuda:
        advice = "as it is not built for CUDA. Install a CUDA build that suits the driver."
        yield Finding("cards", "fault", f"torch can use 0 of {len(cards)} cards, {advice}")
        return
    errors = _run_checks([("check_arithmetic('cuda')", [card]) for card in cards])
    yield judge_arithmetic(cards, errors)
    builds = {"torch": int(torch.version.cuda.partition(".")[0])}
    if (vllm := find_spec("vllm")) and vllm.origin and (cuda := linked_cuda(Path(vllm.origin).parent)):
        builds["vLLM"] = cuda
    yield from judge_driver(cards[0].driver, builds, torch_computes=not all(errors))
    if len(cards) > 1 and not any(errors):
        (direct,) = _run_checks([(f"check_direct_copies({len(cards)})", cards)])
        yield from judge_links(direct, exchange_between_ranks(cards), peer_copies_are_off(os.environ))


def judge_arithmetic(cards: Sequence[Card], errors: Sequence[str]) -> Finding:
    """Judge the cards by the error of each, which is empty if it computed rightly."""
    if not any(errors):
        return Finding("cards", "ok", "each allocates memory, and multiplies rightly in float32 and bfloat16")
    failed: dict[str, list[str]] = {}
    for card, error in zip(cards, errors, strict=True):
        if error:
            failed.setdefault(error.rstrip("."), []).append(str(card.index))
    reasons = " ".join(f"On card {', '.join(indices)}: {error}." for error, indices in failed.items())
    return Finding("cards", "fault", f"torch can use {errors.count('')} of {len(cards)} cards. {reasons}")


def linked_cuda(package: Path) -> int | None:
    """Return the major version of CUDA that a package's compiled modules load. vLLM's need not be torch's."""
    for library in sorted(path for path in package.glob("*.so") if path.stat().st_size):
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if majors := re.findall(rb"libcudart\.so\.(\d+)", content):
                return int(majors[0])
    return None


def judge_driver(driver: str, builds: dict[str, int], torch_computes: bool) -> Iterator[Finding]:
    """Judge whether the driver is new enough for each package.

    `builds` has the major version of CUDA that torch is built for, and vLLM if it is installed.
    """
    for package, cuda in builds.items():
        built, oldest = f"{package} is built for CUDA {cuda}", _OLDEST_DRIVER.get(cuda)
        # NVIDIA's compatibility package lets an old driver run a newer CUDA, so what has run outranks the number.
        if (torch_computes and cuda <= builds["torch"]) or (oldest and int(driver.partition(".")[0]) >= oldest):
            yield Finding("driver", "ok", f"{built}, which driver {driver} runs")
        elif oldest:
            remedy = f"Update the driver, or install a build of {package} for an older CUDA."
            yield Finding("driver", "fault", f"{built}, which needs driver {oldest} or newer, not {driver}. {remedy}")
        else:
            yield Finding("driver", "note", f"{built}. See NVIDIA's release notes for the driver that it needs.")


def exchange_between_ranks(cards: Sequence[Card], gpu: bool = True) -> str:
    """Start a rank on each card, and return the error of their exchange, if any."""
    with tempfile.TemporaryDirectory(prefix="jsvc") as folder:
        rest = f"{len(cards)}, {str(Path(folder, 'ranks'))!r}, {gpu}"
        errors = _run_checks([(f"check_rank_copies({rank}, {rest})", cards) for rank in range(len(cards))])
    # A rank that fails leaves the others waiting, and theirs is not the error to tell.
    return min(filter(None, errors), key=lambda error: error.startswith("no answer"), default="")


def judge_links(direct: str, between_ranks: str, p2p_disabled: bool) -> Iterator[Finding]:
    """Judge the two ways in which cards talk by their errors. NCCL_P2P_DISABLE changes only the ranks' way."""
    if between_ranks:
        remedy = "Turn off the IOMMU and PCIe ACS, " + ("" if p2p_disabled else "set NCCL_P2P_DISABLE=1, ")
        detail = f"{_first_sentence(between_ranks)}. {remedy}or give each replica one card."
        yield Finding("NCCL", "fault", f"tensor parallelism can't run: {detail}")
    else:
        yield Finding("NCCL", "ok", "tensor-parallel ranks exchange data intact")
    if direct:
        remedy = "Turn off the IOMMU and PCIe ACS, or do without `parallel: pipeline`."
        detail = f"{_first_sentence(direct)}. {remedy} No setting of NCCL changes these copies."
        # Whoever has set it has chosen to do without peer copies.
        verdict: Literal["note", "fault"] = "note" if p2p_disabled and not between_ranks else "fault"
        yield Finding("copies", verdict, f"a pipeline can't run, as it needs torch's own copies: {detail}")
    else:
        yield Finding("copies", "ok", "intact between every two cards, in both directions")


def _first_sentence(error: str) -> str:
    """Return the error without its advice, which is for a replica that has tried only one way."""
    return error.partition(". ")[0].rstrip(".")


def _run_checks(checks: Sequence[tuple[str, Sequence[Card]]]) -> list[str]:
    """Make these calls into `card_check.py` at once, each seeing only its cards, and return their errors."""
    seconds = patience_seconds()

    def run(call: str, cards: Sequence[Card]) -> str:
        command = [sys.executable, "-P", "-c", f"from jsvc.workers.devices import card_check; card_check.{call}"]
        variables = os.environ | visible(cards)
        try:  # A call into CUDA that hangs can only be ended from outside.
            done = subprocess.run(command, capture_output=True, errors="replace", timeout=seconds, env=variables)
        except subprocess.TimeoutExpired:
            return f"no answer in {seconds} s"
        if not done.returncode:
            return ""
        raised = re.findall(r"\w*Error: (.+)", done.stderr)
        return raised[-1] if raised else f"the process crashed with status {done.returncode}"

    with ThreadPoolExecutor(len(checks)) as threads:
        return list(threads.map(run, *zip(*checks, strict=True)))
