"""Finding the job that a `job:NAME` names: an earlier one of the spec file, or else a finished one in the store."""

from collections.abc import Mapping
from typing import Any, Protocol

from ...schemas.errors import InputError, quote, suggest
from ...storage.store import Store
from .checkpoint import model_name


class EarlierJob(Protocol):
    """A planned job of this spec file. If it is a fit or a probe, what it will make may not exist yet."""

    spec: Any
    model_runs: list[Any]
    """Each has `label`, `checkpoint` and `layers`. A fit's has `finished` and `phrases`, and a probe's `identity`."""


Jobs = Mapping[str, EarlierJob]


def models_of(source: str, kind: str, store: Store, earlier: Jobs) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the `model_name`s and the model runs of the fit or probe `job:NAME`, both by label.

    Only a job of this file has model runs.
    """
    name = source.removeprefix("job:")
    planned = {job.spec.name: job.model_runs for job in earlier.values() if job.spec.kind == kind}
    finished = {job.job: job.models for job in store.records() if job.kind == kind and job.state == "done"}
    if name in planned:
        model_runs = {model_run.label: model_run for model_run in planned[name]}
        return {label: model_run.checkpoint.name for label, model_run in model_runs.items()}, model_runs
    if name not in finished:
        raise InputError(
            f"{quote(source)} is neither a {kind} earlier in this file nor a finished one in the store. "
            + suggest(name, [*planned, *finished])
        )
    stored = {model.model: model.provenance for model in finished[name] if model.lens or kind != "fit"}
    return {label: model_name(known["model_id"], known.get("adapter_revision")) for label, known in stored.items()}, {}
