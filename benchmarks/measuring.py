"""What the benchmarks on SmolLM2 share: their inputs, a timed `jsvc submit`, and this machine's limit."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import torch

from jsvc.lens.cpu.products import packed, product
from jsvc.service import query
from jsvc.service.cluster.private import SETTINGS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EXISTING_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)
# Multiplications and additions for one position of that model.
BLOCK, HEAD, LENS = 2 * 3_538_944, 2 * 49_152 * 576, 2 * 576 * 576
HUGE_PAGES = {"THP_MEM_ALLOC_ENABLE": SETTINGS["THP_MEM_ALLOC_ENABLE"]}
"""jsvc's replicas have them, so its rivals get them too."""
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
"""They hold every library that jsvc computes with to the instructions of an older processor."""
FIRST_RELEASE = "8520ff7"

lens_option = click.option("--lens", type=EXISTING_FILE, help="Of layers 11-28.  [default: one fitted now]")


class Submitted(NamedTuple):
    seconds: float
    """With start-up aside."""
    startup_seconds: float
    tokens: int
    peak_memory: int
    provenance: dict[str, Any]
    rows: list[dict[str, Any]]


def submit(spec: dict[str, Any], sql: str = "SELECT 1", variables: Mapping[str, str] | None = None) -> Submitted:
    """In a store of its own, from which `sql` then takes the rows."""
    with tempfile.TemporaryDirectory() as store:
        (path := Path(store, "spec.json")).write_text(json.dumps(job(spec)))
        command = [Path(sys.executable).with_name("jsvc"), "submit", path, "--store", store, "--json"]
        (model_record,) = json.loads(output_of(command, variables or {}))[0]["models"]
        return Submitted(*(model_record[name] for name in Submitted._fields[:-1]), query(sql, store).to_pylist())


def output_of(command: Sequence[Any], variables: Mapping[str, str]) -> bytes:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, env={**os.environ, **variables}).stdout


def first_release() -> dict[str, str]:
    """The variables under which a command runs that release, which is taken from the repository's history."""
    root = Path(__file__).parents[1]
    if not (folder := root / "build" / FIRST_RELEASE / "jsvc").exists():
        archive = output_of(["git", "-C", root, "archive", FIRST_RELEASE], {})
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    return {"PYTHONPATH": str(folder.parent)}


def job(spec: dict[str, Any]) -> dict[str, Any]:
    return {"name": "bench", "model": {"id": MODEL, "dtype": "float32"}, **spec}


def a_lens(given: str | None) -> str:
    path = given or str(Path(__file__).parents[1] / "build/bench-lens.safetensors")
    if not Path(path).exists():
        recipe = {"layers": "11-28", "max_tokens": 48, "skip_first": 8, "output": path}
        submit({"kind": "fit", "items": {"bundled": "passages"}, **recipe})
    return path


def with_huge_pages(main: Callable[[], None]) -> None:
    """torch reads the variable as it starts."""
    if HUGE_PAGES.items() - os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | HUGE_PAGES)
    main()


def product_rate() -> float:
    """Operations a second in a large float32 product, at best, by the quicker of torch's two libraries."""
    rows, weight, best = torch.randn(1024, 1024), torch.randn(2048, 1024), 0.0
    for matrix in [weight, packed(weight)] * 20:
        began = time.perf_counter()
        product(rows, matrix) if matrix.is_mkldnn else rows @ matrix.T
        best = max(best, 2 * len(rows) * weight.numel() / (time.perf_counter() - began))
    return best


def describe_machine(rate: float) -> str:
    return (
        f"{platform.machine()}, {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}, "
        f"torch {torch.__version__}; {rate / 1e9:.0f} GFLOP/s in a float32 product"
    )


if __name__ == "__main__":
    print(product_rate())
