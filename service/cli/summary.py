"""Printing jobs, plans and results in a terminal."""

import shlex
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from ...analysis.result_text import (
    EstimateTables,
    cell_table,
    describe_activations,
    describe_provisional,
    describe_registration,
    describe_tests,
    search_table,
    tests_in,
)
from ...schemas.fields.layers import describe_layers
from ...schemas.runtime.records import JobRecord, ModelRecord
from ..terminal import show, show_json, show_table


def record_json(record: JobRecord) -> dict[str, Any]:
    """Return the record as --json prints it, which is without each model's `decisions`."""
    return record.model_dump(mode="json", exclude={"models": {"__all__": {"decisions"}}})


def _models(record: JobRecord) -> str:
    return ", ".join(model_record.model for model_record in record.models)


def show_calibrated(record: JobRecord) -> None:
    """Print a job of a calibration as it ends. Of the search, one line for each setting is enough."""
    show_record(record.model_copy(update={"cells": [], "contrasts": []}) if record.search else record)


def show_record(record: JobRecord, as_json: bool = False) -> None:
    """Print a job's state, results and warnings."""
    if as_json:
        show_json(record_json(record))
        return
    done = f"{record.trials_done}/{record.trials} {record.unit_of_work}"
    show(f"{record.job}: {record.state}, {done} on {_models(record)}", "bold")
    if record.tokens_per_second:
        show(f"{record.tokens:,} tokens in {record.seconds:.1f} s ({record.tokens_per_second:.1f} tokens/s)")
    if record.error:
        show(f"Error: {record.error}", "red")
    if record.state in ("interrupted", "failed"):
        show("Submit its spec again to resume.")
    for model_record in record.models:
        _show_model(record, model_record)
    _show_results(record)
    _show_warnings([*record.result_warnings, *record.warnings])


def _show_results(record: JobRecord) -> None:
    if record.registration and (record.contrasts or record.registration.registered):
        for line in describe_registration(record.registration):
            show(line)
    for line in tests_in(record):
        show(line)
    for line in describe_provisional(record):
        show(line, "bold")
    estimates = EstimateTables(record)
    for table in filter(None, (search_table(record), cell_table(record, record.cells), *estimates.tables)):
        show()
        show_table(list(table), zip(*table.values(), strict=True))
    if estimates.omitted:
        show(f"\n{estimates.omitted}")
    if estimates.warnings:
        show()
    for text, number in estimates.warnings.items():
        show(f"Warning {number}: {text}", "yellow")


def _show_drops(whose: str, items: int, drops: Mapping[str, int]) -> None:
    if drops:
        counts = ", ".join(f"{rule} {count}" for rule, count in drops.items())
        show(f"{whose}{items - sum(drops.values())} of {items} items are left. Dropped by: {counts}.")


def _show_model(record: JobRecord, model_record: ModelRecord) -> None:
    whose = f"{model_record.model}: " if len(record.models) > 1 else ""
    if model_record.lens:
        layers = describe_layers(model_record.provenance["layers"]["lens"])
        show(f"{whose}The lens of layers {layers} is in {model_record.lens}. Use it with `lens: job:{record.job}`.")
    _show_drops(whose, model_record.items, model_record.drops)
    for finding in model_record.findings:
        show(whose + finding)
    if on_vllm := [cell for cell, engine in model_record.engines.items() if engine == "vllm"]:
        show(f"{whose}On vLLM: {', '.join(on_vllm)}.")
    if check := model_record.agreement:
        show(
            f"{whose}The hooked engine agrees with vLLM on {check.same_tokens:,} of {check.tokens:,} tokens, "
            f"and on {check.same_texts} of {check.texts} whole texts."
        )


def _show_warnings(warnings: Sequence[str]) -> None:
    for warning in warnings:
        show(f"Warning: {warning}", "yellow")
    show()


_WORTH_A_LOOK = {
    "generate": "text, correct from generations",
    "score": "candidate, logprob, rank from scores",
    "read": "position, layer, token, top_tokens from readouts",
}


def example_query(program: str, record: JobRecord, store: str | None) -> str:
    """Return a `jsvc query` command line that shows the job's first rows."""
    columns = f"item, format, condition, {_WORTH_A_LOOK[record.kind]}"
    sql = f"select {columns} where job = '{record.job}' order by all limit 12"
    return shlex.join([program, "query", *(["--store", store] if store else [])]) + f' "{sql}"'


def show_records(records: Sequence[JobRecord]) -> None:
    """Print a table with a line for each job."""
    rows = []
    for record in records:
        trials, updated = f"{record.trials_done}/{record.trials}", f"{record.updated.astimezone():%F %R}"
        rows.append([record.job, record.kind, _models(record), record.state, trials, updated])
    show_table(["job", "kind", "model", "state", "trials", "updated"], rows)


def _show_waiting(job: str) -> None:
    show(f"{job}: its fields and its query are valid. The rest is checked once the jobs that it reads have run.\n")


def show_plan(plan: Mapping[str, Any]) -> None:
    """Print what `validate` found of one job: its counts, its layers and a prompt in each format."""
    if plan.get("waits"):
        _show_waiting(plan["job"])
        return
    show(f"{plan['job']}: valid. {plan['items']} items, {plan['trials']} trials on {plan['model']}", "bold")
    _show_drops("Before any run, ", plan["items"], plan.get("drops", {}))
    if plan.get("tests"):
        show(f"{describe_tests(plan['tests'])} This job plans {plan['job_tests']:,}.")
    for name, layers in plan["layers"].items():
        show(f"{name}: layers {describe_layers(layers)}")
    if size := plan.get("activations"):
        show(describe_activations(plan["model"], size))
    for name, prompt in plan["prompts"].items():
        show(f"\n{name}, item {prompt['item']}, {prompt['tokens']} tokens:", "bold")
        show(prompt["text"])
    _show_warnings(plan["warnings"])


def show_pilot(jobs: Sequence[Mapping[str, Any]]) -> None:
    """Print each job's estimated time."""
    for job in jobs:
        if job.get("waits"):
            show(f"{job['job']}: no estimate, as its items come from a job that has yet to run.")
        else:
            time = timedelta(seconds=round(job["seconds"]))
            show(f"{job['job']}: about {time} for {job['trials']:,} trials, going by {job['pilot_trials']:,}")
    show("A pilot seldom fills a batch, so a large job is likely to be quicker. Nothing was stored.")


def show_dry_run(jobs: Sequence[Mapping[str, Any]]) -> None:
    """Print the trials, placement and memory of each job's stages."""
    for job in jobs:
        if job.get("waits"):
            _show_waiting(job["job"])
            continue
        show(f"{job['job']}: {job['trials']} trials, {job['trials'] - job['trials_done']} of them to run", "bold")
        sizes = {"weights": "weight_bytes", "lens": "lens_bytes", "memory a device": "device_bytes"}
        names = ["model", "dtype", "engine", "trials", "replicas", "placement"]
        rows = []
        for stage in job["stages"]:
            rows.append([*(stage[name] for name in names), *(f"{stage[key] / 1e9:.2f} GB" for key in sizes.values())])
        if rows:
            show_table([*names, *sizes], rows)
        for model, size in job.get("activations", {}).items():
            show(describe_activations(model, size))
        _show_warnings(job["warnings"])
