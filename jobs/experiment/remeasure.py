"""The metrics of a job that is regraded. Functions and labels are read anew, and a spec may bring others."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from ...analysis.design import Design
from ...schemas.errors import InputError, quote
from ...schemas.runtime.records import JobRecord
from ...schemas.spec.contrast_spec import ContrastSpec
from ...schemas.spec.kinds.experiment_spec import ExperimentSpec
from ...schemas.spec.metric_spec import FunctionMetric, LabelMetric, MetricSpec
from ...storage.store import Store
from .labels import read_labels
from .stored_functions import with_its_function

_METRICS: TypeAdapter[dict[str, MetricSpec]] = TypeAdapter(dict[str, MetricSpec])


def brings_metrics(spec: Any) -> bool:
    """Say whether a spec has a metric that is no SQL. A regrade then takes its metrics and its contrasts."""
    return isinstance(spec, ExperimentSpec) and not all(isinstance(metric, str) for metric in spec.metrics.values())


def stored_metrics(store: Store, record: JobRecord, trusted: bool) -> dict[str, MetricSpec]:
    """Return the metrics of a job's stored spec, with their functions."""
    written = dict(record.spec["metrics"])
    for name in (name for name, metric in written.items() if isinstance(metric, dict)):
        written[name] = with_its_function(store, record, f"metrics.{name}", written[name], trusted)
    return _METRICS.validate_python(written)


def describe_metrics(metrics: Mapping[str, MetricSpec]) -> dict[str, Any]:
    """Return the fields `metrics` and `functions` of a `Design`. A metric that is no SQL has an empty text."""
    texts = {name: metric if isinstance(metric, str) else "" for name, metric in metrics.items()}
    return {"metrics": texts, "functions": list(functions_among(metrics))}


def functions_among(metrics: Mapping[str, MetricSpec]) -> dict[str, FunctionMetric]:
    """Return those metrics that are users' functions."""
    return {name: metric for name, metric in metrics.items() if isinstance(metric, FunctionMetric)}


def with_metrics(
    design: Design, store: Store, job: str, metrics: Mapping[str, MetricSpec], spec: ExperimentSpec | None
) -> Design:
    """Return a stored design with these metrics, and with the contrasts of `spec` if that is where they come from.

    Labels whose file has gone, as a cluster's copy has, stay as the job last read them.
    """
    gone = [
        name
        for name, metric in metrics.items()
        if not spec and name in design.labels and design.labels[name].values and _has_gone(metric)
    ]
    for name in gone:
        store.warn(f"the file of metrics.{name}.labels is not there, so the job keeps the labels that it last read.")
    labels = read_labels({name: metric for name, metric in metrics.items() if name not in gone}, store, job)
    labels |= {name: design.labels[name] for name in gone}
    contrasts = spec.contrasts if spec else design.contrasts
    for name in contrasts.keys() | design.contrasts.keys():
        pair = contrasts.get(name), design.contrasts.get(name)
        if pair[0] != pair[1] and any(isinstance(one, ContrastSpec) and one.confirmatory for one in pair):
            raise InputError(
                f"the confirmatory contrast {quote(name)} has changed, and it shares a threshold with those of the "
                "whole spec file. Submit the spec instead, which runs no trial that is stored."
            )
    return replace(design, **describe_metrics(metrics), labels=labels, contrasts=contrasts)


def _has_gone(metric: MetricSpec) -> bool:
    return isinstance(metric, LabelMetric) and metric.labels.path is not None and not metric.labels.path.exists()
