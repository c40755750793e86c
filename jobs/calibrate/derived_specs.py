"""The specs of a calibration's two jobs, made from the one that its user wrote."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ...schemas.edits.interface.edit_spec import PlacedSpec
from ...schemas.errors import InputError, quote
from ...schemas.fields.doses import Setting, as_written, setting_of
from ...schemas.fields.field_types import check_job_name
from ...schemas.fields.layers import Sweep, describe_layers
from ...schemas.spec.calibrate_spec import CONFIRM, SEARCH, CalibrateSpec
from ...schemas.spec.conditions import lineage, placed_edits, sweep_of
from ...schemas.spec.contrast_spec import ContrastSpec
from ...schemas.spec.kinds import Spec
from ...schemas.spec.kinds.experiment_spec import ExperimentSpec


def job_to_calibrate(specs: Sequence[Spec]) -> ExperimentSpec:
    """Return the one job of a file that has `calibrate`, or else the one that has settings to search."""
    experiments = [spec for spec in specs if isinstance(spec, ExperimentSpec)]
    found = [spec for spec in experiments if spec.calibrate] or list(filter(_has_settings, experiments))
    if not found or not _has_settings(found[0]):
        raise InputError("there is nothing to search. Give an edit {vary: [...]} for a number or for its layers.")
    if len(found) > 1:
        names = " and ".join(quote(spec.name) for spec in found[:2])
        raise InputError(f"both {names} could be calibrated. Give just one job of the file a 'calibrate'.")
    if len(found[0].chosen_models) > 1:
        raise InputError("a setting is chosen for one model. Give each of the 'models' a spec of its own.")
    check_job_name(found[0].name + CONFIRM)
    return found[0]


def _has_settings(spec: ExperimentSpec) -> bool:
    return any(name != as_written(name) or sweep_of(name, spec.conditions) for name in spec.conditions)


def search_spec(spec: ExperimentSpec, window_starts: Callable[[PlacedSpec], Sequence[int]]) -> ExperimentSpec:
    """Return the search's spec. Each window of a sweep is a setting in it, and nothing is confirmatory."""
    contrasts = {
        name: contrast.model_copy(update={"confirmatory": False})
        for name, contrast in spec.contrasts.items()
        if contrast.stat != "onset"
    }
    goal = spec.calibrate or CalibrateSpec()
    goal = goal.model_copy(update={"effect": goal.effect or _default_effect(spec)})
    for name in {goal.effect, *goal.damage} - contrasts.keys():
        raise InputError(f"calibrate: {quote(name)} is an onset, which is of all windows. Name a contrast of one.")
    conditions = {name: one for written in spec.conditions for name, one in _by_window(spec, written, window_starts)}
    return _as_job(spec, SEARCH, conditions=conditions, contrasts=contrasts, calibrate=goal)


def _as_job(spec: ExperimentSpec, part: str, **fields: Any) -> ExperimentSpec:
    name = spec.name + part
    registration = spec.registration.with_name(f"{name}.registration.json")
    # The choice must not rest on a difference between engines.
    return spec.model_copy(update={"name": name, "engine": "hooked", "registration": registration, **fields})


def _default_effect(spec: ExperimentSpec) -> str:
    controls = {as_written(name) for name, one in spec.conditions.items() if any(p.control_seeds for p in one.parts)}
    names = [name for name, contrast in spec.contrasts.items() if _names_any(contrast, controls)] or [*spec.contrasts]
    names = [name for name in names if spec.contrasts[name].confirmatory] or names
    if len(names) != 1:
        choices = f"Choose from: {', '.join(names)}" if names else "Add one, such as 'specific: ablated - control'"
        raise InputError(f"calibrate.effect must name the contrast between the edit and its control. {choices}.")
    return names[0]


def _names_any(contrast: ContrastSpec, conditions: Collection[str]) -> bool:
    text = " ".join(filter(None, (contrast.of, contrast.per, contrast.given)))
    return any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text) for name in conditions)


def _by_window(
    spec: ExperimentSpec, name: str, window_starts: Callable[[PlacedSpec], Sequence[int]]
) -> list[tuple[str, Any]]:
    """Return a condition by its name, or if it is a sweep, one for each window, as if it had varied its layers."""
    conditions = spec.conditions
    if not (sweep := sweep_of(name, conditions)):
        return [(name, conditions[name])]

    def renamed(other: str, layers: str) -> str:
        values = setting_of(other).values
        field = "window.layers" if "layers" in dict(values) else "layers"
        return Setting.of([*values, (field, layers)]).name(as_written(other)) if sweep_of(other, conditions) else other

    swept = (edit for edit in placed_edits(name, conditions) if isinstance(edit.layers, Sweep))
    members = []
    for start in sorted(set.intersection(*({*window_starts(edit)} for edit in swept))):
        layers, parts = describe_layers(range(start, start + sweep.window)), []
        for part in conditions[name].parts:
            changes = {"layers": layers} if part.placed and isinstance(part.placed.layers, Sweep) else {}
            parts.append(part.model_copy(update={"of": renamed(part.treatment, layers)} if part.treatment else changes))
        several = conditions[name].edit == "several"
        members.append(
            (renamed(name, layers), conditions[name].model_copy(update={"edits": parts}) if several else parts[0])
        )
    return members


def confirmation_spec(
    written: ExperimentSpec, search: ExperimentSpec, kept: Collection[str], expect: str
) -> ExperimentSpec:
    """Return the spec that tests the chosen setting, whose conditions are `kept`. Its effect must meet `expect`."""
    goal = search.calibrate
    assert goal and goal.effect
    names = {source for name in kept for source in lineage(name, search.conditions)}
    names |= set(map(as_written, names))
    gone = {name for one in search.conditions for name in (one, as_written(one))} - names
    contrasts = {name: written.contrasts[name] for name in search.contrasts}
    contrasts = {name: contrast for name, contrast in contrasts.items() if not _names_any(contrast, gone)}
    contrasts |= {
        name: written.contrasts[name].model_copy(update={"expect": rule}) for name, rule in goal.damage.items()
    }
    contrasts[goal.effect] = written.contrasts[goal.effect].model_copy(update={"expect": expect, "confirmatory": True})
    formats = {
        name: form.model_copy(update={"conditions": left})
        for name, form in search.formats.items()
        if (left := [condition for condition in form.conditions if condition in names]) or not form.conditions
    }
    conditions = {name: condition for name, condition in search.conditions.items() if name in names}
    fields = {"conditions": conditions, "contrasts": contrasts, "formats": formats}
    return _as_job(written, CONFIRM, items=search.items, calibrate=goal, **fields)
