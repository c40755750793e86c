"""What sharing gains: eight doses in one job against eight jobs, and four continuations of a prompt against one."""

import statistics
import tempfile
from itertools import count
from typing import Any

import click
from measuring import MODEL, a_lens, describe_machine, lens_option, product_rate
from transformers import AutoTokenizer

from jsvc.prompts.items import read_items
from jsvc.schemas.spec.items_spec import ItemsSpec
from jsvc.service import Workbench

EDITS = {
    "steer": ({"edit": "steer", "words": "{intermediate}"}, "strength", [-0.4, -0.2, -0.1, 0.05, 0.1, 0.2, 0.4, 0.8]),
    "ablate_top": ({"edit": "ablate_top"}, "k", [1, 2, 3, 5, 8, 12, 20, 30]),
}
TEXTS = [" the city of Paris", " a very small island", " none of the above", " an old stone bridge"]
_NAMES = count()


def seconds(bench: Workbench, **spec: Any) -> float:
    """A job's own time, which leaves start-up out."""
    (record,) = bench.submit({"name": f"job{next(_NAMES)}", "kind": "score", **spec})
    return record.seconds


def doses(bench: Workbench, edit: dict[str, Any], field: str, values: list[float]) -> float:
    def job(dose: Any) -> float:
        conditions = {
            "clean": {},
            "edited": edit | {field: dose},
            "control": {"edit": "matched_random", "of": "edited"},
        }
        formats = {"raw": {"template": "{prompt}", "chat": False}}
        items = {"bundled": "two_hop_small"}
        return seconds(bench, items=items, formats=formats, candidates={"answer": "{answer}"}, conditions=conditions)

    return job({"vary": values}) / sum(map(job, values))


def continuations(bench: Workbench, edit: dict[str, Any]) -> float:
    """Sixteen prompts of 200 tokens, no two of which start alike."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    ids = tokenizer(" ".join(item.fields["text"] for item in read_items(ItemsSpec(bundled="passages")))).input_ids
    items = [{"text": tokenizer.decode(ids[7 * n : 7 * n + 200])} for n in range(16)]
    assert {len(tokenizer(item["text"]).input_ids) for item in items} <= {199, 200, 201}

    def job(number: int) -> float:
        texts = {f"text{n}": text for n, text in enumerate(TEXTS[:number])}
        formats = {"raw": {"template": "{text}", "chat": False}}
        return seconds(bench, items=items, formats=formats, continuations=texts, conditions={"arm": edit})

    return job(4) / job(1)


def show(name: str, ratios: list[float]) -> None:
    print(f"{name:<56}{statistics.median(ratios):>6.2f}   ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


@click.command(help=__doc__)
@lens_option
@click.option("--repeats", default=3, show_default=True)
def main(lens: str | None, repeats: int) -> None:
    print(describe_machine(product_rate()))
    with tempfile.TemporaryDirectory() as store:
        bench = Workbench({"id": MODEL, "dtype": "float32"}, {"source": a_lens(lens), "centre": True}, store)
        continuations(bench, {"edit": "ablate_top"})  # To warm up.
        for name, edit in (("clean", {}), ("ablate_top", {"edit": "ablate_top"})):
            show(f"four continuations over one, {name}", [continuations(bench, edit) for _ in range(repeats)])
        for name, varied in EDITS.items():
            show(f"eight doses over eight jobs, {name}", [doses(bench, *varied) for _ in range(repeats)])


if __name__ == "__main__":
    main()
