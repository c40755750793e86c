"""Generation on SmolLM2-135M in float32: `jsvc submit` and its rivals in turn, on GSM8K's questions."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import click
import torch
from jobs_in_a_file import four_jobs_over_one
from measuring import (
    AVX2,
    BLOCK,
    EXISTING_FILE,
    HEAD,
    LENS,
    MODEL,
    Submitted,
    a_lens,
    describe_machine,
    first_release,
    job,
    lens_option,
    output_of,
    product_rate,
    submit,
    with_huge_pages,
)

from jsvc.jobs.planning import Plan
from jsvc.lens.files.lens_file import read_lens
from jsvc.schemas.loading.spec_files import read_specs
from jsvc.schemas.runtime.hardware import Placement, Site
from jsvc.storage.store import Store
from jsvc.workers.engine import start_engine

HERE = Path(__file__).parent
ENVIRONMENTS = {"nnsight": ".venv-rivals", "transformer_lens": ".venv-rivals", "vllm": ".venv-vllm"}
ABLATED = {"ablated": {"edit": "ablate_top", "k": 10, "guard": 10, "layers": "medium"}}
FIVE_ARMS = {"clean": {}, **ABLATED, "control": {"edit": "matched_random", "of": "ablated", "seeds": 3}}
TEMPLATE = "{question}\nSolve step by step and put the result in \\boxed{}."
TEXTS = "SELECT prompt_ids, token_ids FROM generations WHERE condition <> 'control' ORDER BY item::INT, condition"
PARTS = ("ablation", "avx2", "arms", "clean", "limit", "host", "jobs", "service", "growth")


class Bench:
    def __init__(self, questions: str | None, lens: str, plain_items: int) -> None:
        self._items = {"path": questions} if questions else {"dataset": "gsm8k"}
        self._lens, self._plain_items = lens, plain_items
        self.figures: dict[str, list[float]] = defaultdict(list)
        self.rate = product_rate()

    def note(self, name: str, value: float) -> float:
        print(f"{name}: {value:.4g}", file=sys.stderr)
        self.figures[name].append(value)
        return value

    def _spec(self, conditions: dict[str, Any], items: int, new: int) -> dict[str, Any]:
        return {
            "kind": "generate",
            "lens": self._lens,
            "items": self._items | {"limit": items},
            "formats": {"text": {"template": TEMPLATE, "max_new_tokens": new}},
            "grade": {"gold": "{answer}", "by": "number"},
            "conditions": conditions,
            "engine": "hooked",
        }

    def _compare(
        self, title: str, conditions: dict[str, Any], new: int, rivals: list[str], caps: dict[str, str]
    ) -> Submitted:
        ours = submit(self._spec(conditions, 48, new), TEXTS, caps)
        rate, arms = self.note(f"{title}: jsvc, tokens/s", ours.tokens / ours.seconds), [*conditions]
        arms = sorted(arms) + ["control"] * 2 * ("control" in arms)
        lens, layers = read_lens(Path(self._lens)), ours.provenance["layers"].get("ablated", [])
        work = {"model": MODEL, "new_tokens": new, "stop_ids": ours.provenance["stop_ids"], "arms": arms}
        work["matrices"] = {layer: lens.matrix(layer) for layer in layers}
        for name in rivals:
            rows = ours.rows[:: len({*arms} - {"control"})]
            if name == "plain":  # It takes one item at a time, so those of middling length stand for all.
                first = (len(rows) - self._plain_items) // 2
                rows = sorted(rows, key=lambda row: len(row["prompt_ids"]))[first : first + self._plain_items]
            if theirs := _rival(name, work | {"prompts": [row["prompt_ids"] for row in rows]}, caps):
                their_rate = self.note(f"{title}: {name}, tokens/s", sum(map(len, theirs["texts"])) / theirs["seconds"])
                self.note(f"{title}: jsvc over {name}", rate / their_rate)
                same = [row["token_ids"] == text for row, text in zip(rows, theirs["texts"][:: len(arms)], strict=True)]
                self.note(f"{title}: share of {name}'s texts that are jsvc's", statistics.mean(same))
        return ours

    def ablation(self) -> None:
        self._ablate("ablation", ["plain", "nnsight", "transformer_lens"], {})

    def avx2(self) -> None:
        self._ablate("under AVX2", ["plain"], AVX2)

    def _ablate(self, title: str, rivals: list[str], caps: dict[str, str]) -> None:
        """Also against the first release, and against the best product before, between and after the two."""
        rates = [_product_rate(caps)]
        first = submit(self._spec(ABLATED, 48, 96), TEXTS, caps | first_release())
        rates.append(_product_rate(caps))
        ours = self._compare(title, ABLATED, 96, rivals, caps)
        limit = max(*rates, _product_rate(caps))
        print(f"{title}: {ours.provenance['kernels']}", file=sys.stderr)
        self.note(f"{title}: float32 product, GFLOP/s", limit / 1e9)
        self.note(f"{title}: share of that product's rate", _ablation_rate(ours) / limit)
        self.note(f"{title}: the first release's share", _ablation_rate(first) / limit)
        self.note(f"{title}: jsvc over its first release", _ablation_rate(ours) / _ablation_rate(first))
        same = statistics.mean(now == then for now, then in zip(ours.rows, first.rows, strict=True))
        self.note(f"{title}: share of the first release's texts that are the same", same)
        self.note(f"{title}: start-up, s", ours.startup_seconds)
        self.note(f"{title}: replica's peak, GB", ours.peak_memory / 1e9)

    def arms(self) -> None:
        self._compare("five arms", FIVE_ARMS, 8, ["plain"], {})

    def clean(self) -> None:
        self._compare("clean", {"clean": {}}, 96, ["batched_generate", "vllm"], {})

    def service(self) -> None:
        spec = self._spec(ABLATED, 500, 8)
        seconds = self.note("500 items: jsvc, s", submit(spec).seconds)
        self.note("500 items: time over the engine's own", seconds / _directly(spec))

    def growth(self) -> None:
        """From a job that just fills the batch."""
        few, many = (submit(self._spec(ABLATED, items, 8)) for items in (100, 1000))
        self.note("1,000 items: time over that of 100", many.seconds / few.seconds)
        self.note("1,000 items: peak memory over that of 100", many.peak_memory / few.peak_memory)
        self.note("1,000 items: replica's peak, GB", many.peak_memory / 1e9)

    def limit(self) -> None:
        """Replies that stop after a few tokens, under a limit that is far too generous and under a close one."""

        def run(limit: int, items: dict[str, Any]) -> Submitted:
            short = {"template": "{prompt}", "chat": False, "max_new_tokens": limit, "stop": [".", "\n"]}
            changes = {"items": {"bundled": "two_hop", **items}, "formats": {"short": short}}
            spec = self._spec(ABLATED, 0, limit) | changes | {"grade": {"gold": "{answer}", "by": "text"}}
            return submit(spec, "SELECT item FROM generations WHERE finish_reason = 'stop' ORDER BY item")

        # A few ablated replies loop without end. They are not short, so a first run finds those that are.
        names = ", ".join("'" + row["item"].replace("'", "''") + "'" for row in run(24, {"limit": 160}).rows[:128])
        generous, close = (run(limit, {"where": f"name IN ({names})"}) for limit in (4000, 24))
        assert len(generous.rows) == 128 and generous.tokens == close.tokens
        self.note("short replies under a limit of 4,000: tokens/s", generous.tokens / generous.seconds)
        self.note("short replies: rate under 4,000 over that under 24", close.seconds / generous.seconds)

    def host(self) -> None:
        ours, first = (
            json.loads(output_of([sys.executable, HERE / "host.py"], variables)) for variables in ({}, first_release())
        )
        for name, milliseconds in ours["milliseconds"].items():
            self.note(f"host, {name}: ms a step", milliseconds)
            self.note(f"host, {name}: over the first release's", milliseconds / first["milliseconds"][name])
        for title, (one, many) in (("kernels", ours["kernels"]), ("kernels, first release", first["kernels"])):
            self.note(f"{title}: 32 prompts over one", many / one)

    def jobs(self) -> None:
        for name, value in four_jobs_over_one(Path(self._lens)).items():
            self.note(name, value)


def _ablation_rate(run: Submitted) -> float:
    """Operations a second, as float32 would need them: two passes, and nine rankings of the vocabulary a position."""
    positions = sum(len(row["prompt_ids"]) + len(row["token_ids"]) - 1 for row in run.rows)
    return (positions * ((30 + 13) * BLOCK + 9 * HEAD + 8 * LENS) + run.tokens * HEAD) / run.seconds


def _product_rate(variables: dict[str, str]) -> float:
    return float(output_of([sys.executable, HERE / "measuring.py"], variables))


def _rival(name: str, work: dict[str, Any], caps: dict[str, str]) -> dict[str, Any] | None:
    python = HERE.parent / ENVIRONMENTS[name] / "bin/python" if name in ENVIRONMENTS else Path(sys.executable)
    if not python.exists():
        print(f"{name} is left out: there is no {python}.")
        return None
    with tempfile.NamedTemporaryFile() as file:
        torch.save(work, file.name)
        command = [python, HERE / "rivals.py", name, file.name]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | caps)
    if done.returncode:
        print(f"{name} failed: {done.stderr.strip().splitlines()[-1:]}")
        return None
    return json.loads(next(line for line in done.stdout.splitlines() if line.startswith('{"seconds"')))


def _directly(spec: dict[str, Any]) -> float:
    """The same units on an engine in this process, with no Ray, grading or writing."""
    with tempfile.TemporaryDirectory() as store:
        (planned,) = Plan(read_specs(job(spec)), Store(store), torch.cuda.is_available()).settled
        planned.reconcile_with_store()
        stage = next(planned.model_runs[0].stages())
    site = Site(Placement("single", 1, torch.cuda.is_available(), 0), cores=torch.get_num_threads())
    engine, left = start_engine(stage.setup, stage.matrices, site), len(stage.units)
    began, waiting = time.monotonic(), list(stage.units)
    while left:
        while waiting and engine.has_room:
            engine.add(waiting.pop(0))
        left -= len(engine.step().finished)
    return time.monotonic() - began


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--questions", type=EXISTING_FILE, help="GSM8K's test.jsonl.  [default: the Hub's]")
@lens_option
@click.option("--repeats", default=2, show_default=True)
@click.option("--plain-items", default=2, show_default=True)
def main(parts: tuple[str, ...], questions: str | None, lens: str | None, repeats: int, plain_items: int) -> None:
    bench = Bench(questions, a_lens(lens), plain_items)
    for part in (parts or PARTS) * repeats:
        bench.rate = max(bench.rate, product_rate())
        getattr(bench, part)()
    print(describe_machine(bench.rate))
    for name, values in bench.figures.items():
        print(f"{name:<70}{statistics.median(values):>9.4g}   ({min(values):.4g} to {max(values):.4g})")


if __name__ == "__main__":
    with_huge_pages(main)
