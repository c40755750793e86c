"""The Python API, with the calls that it takes over from `operations/`. The commands are thin wrappers round it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from ..schemas.errors import InputError, RunError, about, quote, suggest
from ..schemas.functions.function_spec import FunctionReader
from ..schemas.loading.overrides import list_overrides
from ..schemas.loading.spec_files import SpecSource, WrittenSpecs, read_specs, read_written
from ..schemas.runtime.hardware import Node
from ..schemas.runtime.records import Calibration, JobRecord
from ..schemas.spec.calibrate_spec import CONFIRM, SEARCH
from ..storage import sql
from ..storage.store import Store, StorePath
from .operations.reporting import report  # noqa: F401
from .operations.states import export_probe, load_activations  # noqa: F401
from .operations.watching import chosen_address, delete, list_jobs, logs, query, status, stop  # noqa: F401
from .remote import head_calls

if TYPE_CHECKING:
    from ..jobs.experiment.regrade import Regraded
    from ..jobs.planning import Plan
    from .driver.runner import Runner
    from .grid import Grid


def submit(
    spec: SpecSource,
    store: StorePath = None,
    *,
    changes: Mapping[str, Any] | None = None,
    limit: int | None = None,
    address: str | None = None,
    wait: bool = True,
    on_start: Callable[[JobRecord], None] | None = None,
    on_done: Callable[[JobRecord], None] | None = None,
    runner: "Runner | None" = None,
    trust_code: bool = False,
) -> list[JobRecord]:
    """Run a spec, or what is left of it, and return the record of each of its jobs.

    `spec` is a file, a mapping or a list of mappings, and `changes` are values by dotted field, as for `--set`. Raises
    `InputError` for a bad spec, before anything is written, and `RunError` for a job that fails. `on_start` and
    `on_done` get each job's record as it starts and ends.

    It runs on the cluster at `address`, else JSVC_ADDRESS; there, `wait=False` returns the first job's record as soon
    as that has started. With neither, it runs on the Ray that this process has joined, else on a private one.

    A `runner`, such as an `InProcessRunner`, runs it in place of Ray, and stays open for the next call.

    A Python function that the spec names is imported only with `trust_code`. One that it holds needs no such leave.
    """
    if address := chosen_address(address):
        _refuse_a_runner(runner, address)
        answers = head_calls.submit(address, store, _read(spec, changes, limit, trust_code))
        return _records_from(answers, on_start, on_done, wait)
    if not wait:
        raise InputError("--no-wait needs a cluster that outlasts the command. Run `jsvc up`, and give its --address.")
    plan, nodes = _plan(spec, _read(spec, changes, limit, trust_code), store, runner)
    from .driver.job_driver import run
    from .driver.preflight import in_turn, prepare

    with _naming(spec):
        prepare(plan.settled, nodes)
    return run(in_turn(plan, nodes), on_done, on_start, runner)


def calibrate(
    spec: SpecSource,
    store: StorePath = None,
    *,
    confirm: bool = True,
    changes: Mapping[str, Any] | None = None,
    limit: int | None = None,
    address: str | None = None,
    on_done: Callable[[JobRecord], None] | None = None,
    on_start: Callable[[JobRecord], None] | None = None,
    runner: "Runner | None" = None,
    trust_code: bool = False,
) -> Calibration:
    """Search a spec's varied settings on some of its items, then register the best and test it on the others.

    The two jobs are `NAME-search` and `NAME-confirm`, and a second call resumes them. Without `confirm` it ends after
    the search, and leaves the other items unused. The remaining arguments are as for `submit`.
    """
    written = _read(spec, changes, limit, trust_code)
    if address := chosen_address(address):
        _refuse_a_runner(runner, address)
        answers = head_calls.submit(address, store, written, "calibrate", confirm=confirm)
        records = _records_from(answers, on_start, on_done)
    else:
        from .driver.calibration_driver import run_calibration

        with _naming(spec):
            records = run_calibration(written.specs, Store(store), confirm, on_done, on_start, runner)
    if records[-1].search:
        return Calibration(search=records[-1])
    return Calibration(search=records[-2], confirmation=records[-1])


def _refuse_a_runner(runner: "Runner | None", address: str) -> None:
    if runner:
        raise InputError(f"a runner can't run on the cluster at {quote(address)}. Drop it, or pass address=''.")


def _records_from(
    answers: Iterable[Any],
    on_start: Callable[[JobRecord], None] | None,
    on_done: Callable[[JobRecord], None] | None,
    wait: bool = True,
) -> list[JobRecord]:
    """Pass on a head's news of each job, and return the records of those that ended, or else the first at once."""
    records: dict[str, JobRecord] = {}
    for answer in answers:
        record = JobRecord.model_validate(answer["record"])
        if listener := on_done if answer["ended"] else on_start:
            listener(record)
        if not wait:
            return [record]
        records |= {record.job: record} if answer["ended"] else {}
    return list(records.values())


def dry_run(
    spec: SpecSource,
    store: StorePath = None,
    *,
    changes: Mapping[str, Any] | None = None,
    limit: int | None = None,
    address: str | None = None,
    trust_code: bool = False,
) -> list[dict[str, Any]]:
    """Return what `submit` would run of each job: its stages' trials, placement and memory. It needs no weights."""
    if address := chosen_address(address):
        return head_calls.rehearse(address, "dry_run", store, _read(spec, changes, limit, trust_code))
    plan, nodes = _plan(spec, _read(spec, changes, limit, trust_code), store)
    from .driver.preflight import preflight

    with _naming(spec):
        return [preflight(job, nodes) for job in plan.jobs.values()] + _waiting(plan)


def pilot(
    spec: SpecSource,
    store: StorePath = None,
    *,
    items: int = 8,
    changes: Mapping[str, Any] | None = None,
    limit: int | None = None,
    address: str | None = None,
    trust_code: bool = False,
) -> list[dict[str, Any]]:
    """Estimate the seconds that `submit` would take for each job, by a run of its first `items`. It stores nothing."""
    if address := chosen_address(address):
        written = _read(spec, changes, limit, trust_code)
        return head_calls.rehearse(address, "pilot", store, written, items=items)
    plan, nodes = _plan(spec, _read(spec, changes, limit, trust_code), store)
    from .operations.piloting import estimate

    with _naming(spec):
        return estimate(plan, nodes, items) + [{"job": name, "waits": True} for name in sorted(plan.provisional)]


def validate(
    spec: SpecSource,
    store: StorePath = None,
    *,
    changes: Mapping[str, Any] | None = None,
    limit: int | None = None,
    trust_code: bool = False,
) -> list[dict[str, Any]]:
    """Check a spec and its items without weights or Ray, and return each job's counts, layers and prompts by model."""
    plan, _ = _plan(spec, _read(spec, changes, limit, trust_code), store)
    return [
        {
            "job": job.spec.name,
            "kind": job.spec.kind,
            "model": model_run.label,
            "items": len(job.items),
            "trials": model_run.trial_count,
            **model_run.preview(),
            "tests": plan.tests,
            "job_tests": job.tests,
            "warnings": [*model_run.warnings, *job.untested],
        }
        for job in plan.jobs.values()
        for model_run in job.model_runs
    ] + _waiting(plan)


def _waiting(plan: "Plan") -> list[dict[str, Any]]:
    return [{"job": spec.name, "kind": spec.kind, "waits": True} for spec in plan.waiting]


def regrade(
    job: str, store: StorePath = None, spec: SpecSource | None = None, *, trust_code: bool = False
) -> "Regraded":
    """Grade all of a job's stored text again, and work out its results anew.

    With `spec`, the job takes the `grade` and the gold answers that it has there. If a metric there is a function or
    labels, it takes the metrics and the contrasts too.
    """
    from ..jobs.experiment.regrade import regrade
    from ..jobs.experiment.remeasure import brings_metrics
    from ..prompts.items import pin, read_items

    opened, grade, items, formats = Store(store), None, [], None
    measures: Any = None
    record = opened.record(job)
    if spec is not None:
        specs = {written.name: written for written in read_specs(spec, trust_code=trust_code)}
        specs = {name + part: specs[name] for name in specs for part in (SEARCH, CONFIRM) if name + part == job} | specs
        if job not in specs:
            raise InputError(f"the spec has no job {quote(job)}. {suggest(job, specs)}")
        measures = specs[job] if brings_metrics(specs[job]) else None
        if not (grade := getattr(specs[job], "grade", None)) and not measures:
            raise InputError(f"the spec gives job {quote(job)} no 'grade'. Add one.")
        formats = getattr(specs[job], "formats", None)
        with about("items"):
            items = read_items(pin(specs[job].items, record.spec["items"]), partial(sql.select, opened, but=job))
    try:
        return regrade(opened, job, grade, items, formats, measures, trust_code)
    except OSError as error:
        raise RunError(f"{error}. No text is lost; mend this and regrade again.") from None


def register(
    spec: SpecSource, store: StorePath = None, *, amend: bool = False, trust_code: bool = False
) -> list[dict[str, Any]]:
    """Freeze the design, the items' hash and the decision rules of each of a spec's experiments, in a file beside it.

    A job that reads an earlier one of the file with `items: {query}` has no items to freeze, and stays exploratory.
    A design that differs from the one registered is refused, unless `amend` adds it to the file as an amendment.
    """
    plan, _ = _plan(spec, _read(spec, None, None, trust_code), store)
    jobs = [(job, design) for job in plan.settled if (design := job.registrable())]
    if not jobs:
        raise InputError("the spec has no experiment to register, only jobs that make or assess a lens.")
    for _, design in jobs:  # So that a refusal leaves no job of the file registered alone.
        design.check(amend)
    results = []
    for job, design in jobs:
        record = job.store.find_record(job.spec.name)
        stored = sum(model.trials_done + model.trials_kept for model in record.models) if record else 0
        written = design.register(stored, amend)
        standing = design.standing(record.created if record and stored else None)
        result = {"job": job.spec.name, "file": str(design.file), "written": written, "registration": standing}
        results.append(result | {"tests": design.tests, "warnings": list(job.untested)})
    return results


def read(
    text: str,
    model: str | Mapping[str, Any],
    lens: str | Path | Mapping[str, Any],
    track: Sequence[str] = (),
    *,
    layers: Any = "all",
    store: StorePath = None,
    **options: Any,
) -> "Grid":
    """Return the lens's top words, and the tracked words' ranks, at each layer and position of a text.

    A notebook shows it as a grid. This loads the model for one text; `Reader` keeps it, and has the other options.
    """
    from .reader import Reader

    return Reader(model, lens, layers, store)(text, track, **options)


def connect(store: StorePath = None) -> duckdb.DuckDBPyConnection:
    """Return a DuckDB connection with a view for each of the store's tables."""
    return sql.connect(Store(store))


def _naming(spec: SpecSource) -> AbstractContextManager[None]:
    return about(spec) if isinstance(spec, str | Path) else nullcontext()


def _read(spec: SpecSource, changes: Mapping[str, Any] | None, limit: int | None, trust_code: bool) -> WrittenSpecs:
    return read_written(spec, list_overrides(changes, limit), functions=FunctionReader(trust_code))


def _plan(
    spec: SpecSource, written: WrittenSpecs, store: StorePath, runner: "Runner | None" = None
) -> tuple["Plan", list[Node]]:
    specs, opened = written.specs, Store(store)
    from ..jobs.planning import Plan  # Only now, so that a slip in the spec is reported before torch has loaded.
    from .driver.preflight import machines

    nodes = runner.nodes() if runner else machines()
    with _naming(spec):
        return Plan(specs, opened, gpu=any(node.cards for node in nodes)), nodes
