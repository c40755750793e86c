"""The settings that each cell's stored rows depend on, by their path in the spec, so that a change can be named."""

from typing import Any

from ....schemas.fields.field_types import IDENTITY, settings_under
from ....schemas.fields.layers import Sweep, describe_layers
from ....schemas.spec.conditions import lineage
from ....schemas.spec.kinds.experiment_spec import ExperimentSpec, GenerateSpec
from ....schemas.spec.kinds.score_spec import ScoreSpec
from ...model_run import Decisions
from ..plan.model_resources import ModelResources
from ..plan.trial_plan import TrialPlan
from .field_changes import ACTIVATIONS, READS_THE_ITEM, readout_name

_NOT_OF_A_ROW = {"conditions": True, "where": True, "optional": True, "readout": True, "sampling": {"samples"}}
_SEEDS: Any = {"seeds": True, "edits": {"__all__": {"seeds"}}}


def decisions_of(spec: ExperimentSpec, plan: TrialPlan, resources: ModelResources) -> Decisions:
    """Return the settings of each cell and each readout, which a job's record keeps as `decisions`."""
    checkpoint = resources.checkpoint
    of_items = spec.items.model_dump(include={"id", "dataset", "config", "split"})
    common = checkpoint.decisions | settings_under("items", of_items)
    if isinstance(spec, GenerateSpec):
        common |= {"model (its stop ids)": list(checkpoint.stop_ids)}
        common |= settings_under("grade", spec.grade.model_dump(context=IDENTITY) if spec.grade else {"by": None})
    if isinstance(spec, ScoreSpec):
        common |= {name: list(map(list, getattr(spec, name).items())) for name in ("candidates", "continuations")}
        # The fields are there so that a change of an item's options shows as one in a template would.
        choice = spec.multiple_choice
        common |= {"multiple_choice": choice and choice.model_dump()}
        common |= {"items.options": ["{lettered}", "{gold_letter}"]} if choice else {}
    # One item's edits use all that any item's do.
    examples = {(key.cell, key.window_start): trial.edit for key, trial in plan.by_key.items()}

    decisions = {}
    for form, name in spec.cells.values():
        settings = common | settings_under(f"formats.{form}", spec.formats[form].model_dump(exclude=_NOT_OF_A_ROW))  # type: ignore[arg-type]
        parts = (part for source in lineage(name, spec.conditions) for part in spec.conditions[source].parts)
        if spec.formats[form].sampling or any(part.uses_seed for part in parts):
            settings |= {"seed": spec.seed}
        if spec.conditions[name].edit:
            settings |= {"record": sorted(spec.record)}
        for source in lineage(name, spec.conditions):
            written = spec.conditions[source].model_dump(exclude=_SEEDS, context=IDENTITY)
            if placed := spec.conditions[source].placed:
                window = placed.layers.window if isinstance(placed.layers, Sweep) else None  # More windows extend it.
                written["layers"] = f"windows of {window}" if window else describe_layers(plan.layers[source])
            settings |= settings_under(f"conditions.{source}", written)
            for n, part in enumerate(several := spec.conditions[source].parts):
                place = f"conditions.{source}" + f".{n}" * (len(several) > 1)
                settings |= resources.file_decisions(place, part.probe, plan.layers.get(source, ()))
        cell = f"{form}.{name}"
        edits = [(edit, None) for (of_cell, _), edit in examples.items() if of_cell == cell]
        calls = (single.needs.function for edit, _ in edits if edit for single in edit.evaluated())
        if any(call and call.item for call in calls):
            settings[f"conditions.{name}{READS_THE_ITEM}"] = True
        decisions[cell] = settings | resources.decisions(edits)

    for form, planned in {form: planned for (_, form), planned in plan.readouts.items()}.items():
        asked, readout = spec.readout_of(form), planned.readout
        assert asked
        shown = asked.model_dump(exclude={"max_rows"}, context=IDENTITY) | {"layers": describe_layers(readout.layers)}
        settings = settings_under(f"readout (of {form})", shown)
        for name, concept in asked.track.items():
            settings |= resources.file_decisions(f"readout (of {form}).track.{name}", concept.vectors, readout.layers)
        if spec.table == "readouts":  # Without one it stores rows of tokens alone, which a readout would replace.
            settings = {f"readout (whether {form} has one)": not readout.states} | settings
        decisions[readout_name(form)] = settings | resources.decisions([(None, readout)])
    if spec.activations and (first := next(iter(plan.activations.values()), None)):
        shown = spec.activations.model_dump(include={"positions"}) | {"layers": describe_layers(first.readout.layers)}
        decisions = {ACTIVATIONS: settings_under(ACTIVATIONS, shown)} | decisions
    return decisions
