"""What a further job of a file costs: four small jobs on SmolLM2 against one, as whole `jsvc submit` commands."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click
from measuring import a_lens, job, lens_option

ITEMS = 8


def _small_job(number: int, lens: Path) -> dict[str, Any]:
    """Each has items of its own, and ablates other layers, so that the replica's lens changes between jobs."""
    layers = f"{16 + number}-{23 + number}"
    spec = {
        "name": f"job{number}",
        "kind": "generate",
        "engine": "hooked",
        "lens": str(lens),
        "items": {"bundled": "two_hop_small", "offset": ITEMS * number, "limit": ITEMS},
        "formats": {"text": {"template": "{prompt}", "chat": False, "max_new_tokens": 8}},
        "grade": {"gold": "{answer}", "by": "text"},
        "conditions": {"clean": {}, "ablated": {"edit": "ablate_top", "layers": layers}},
        "contrasts": {"damage": "ablated - clean"},
    }
    return job(spec)


def _seconds(jobs: int, lens: Path) -> float:
    with tempfile.TemporaryDirectory() as store:
        documents = (json.dumps(_small_job(number, lens.resolve())) for number in range(jobs))
        (path := Path(store, "spec.yaml")).write_text("\n---\n".join(documents))
        command = [Path(sys.executable).with_name("jsvc"), "submit", path, "--store", store]
        began = time.monotonic()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - began


def four_jobs_over_one(lens: Path) -> dict[str, float]:
    """Time both commands. The four jobs go first, so that a cold disk cache can only count against them."""
    four, one = _seconds(4, lens), _seconds(1, lens)
    return {"one job, s": one, "four jobs, s": four, "four jobs over one": four / one}


@click.command()
@lens_option
def main(lens: str | None) -> None:
    for name, value in four_jobs_over_one(Path(a_lens(lens))).items():
        print(f"{name:<20}{value:>7.2f}")


if __name__ == "__main__":
    main()
