"""An assessment in plain words. The paper gives no thresholds, so these are ours."""

from collections.abc import Mapping, Sequence

from ...schemas.fields.layers import describe_layers
from ...schemas.runtime.lens_trials import LOGIT, AssessmentRow
from .recall import ALL_TASKS, MEASURES, Lead, Recall

_FEWEST_ITEMS = 10
# The paper's random control changes 4% of the next tokens in ordinary text, and its lightest real ablation 13%.
_MOST_DAMAGE = 0.1
# Above this share of positions with the model's next token in the top k, a layer is taken to be writing the output.
_OUTPUT = 0.5


def suggest_band(values: Sequence[AssessmentRow]) -> list[int]:
    """Return the layers round the autocorrelation's peak that have at least half of it.

    Only those count that come before the output takes over.
    """
    output = [value.layer for value in values if value.measure == "next_token" and value.value > _OUTPUT]
    curve = {value.layer: value.value for value in values if value.measure == "autocorrelation"}
    layers = sorted(layer for layer in curve if not output or layer < min(output))
    if not layers or curve[peak := max(layers, key=curve.__getitem__)] <= 0:
        return []
    low = [layer for layer in layers if curve[layer] < curve[peak] / 2]
    return [layer for layer in layers if not any(min(layer, peak) <= dip <= max(layer, peak) for dip in low)]


def recall_table(title: str, recall: Recall, values: Mapping[str, Sequence[AssessmentRow]]) -> list[str]:
    """Return the lines of a table of each lens's recall, by task and beside its baselines."""
    columns = {task: ("recall", task) for task in recall.sizes}
    headings = [*columns, "mean", "random word", "other item's"]
    keys = [*columns.values(), *((measure, ALL_TASKS) for measure in MEASURES)]
    rows = [["", *headings], ["items", *map(str, recall.sizes.values()), "", "", ""]]
    for lens, found in values.items():
        best = {(value.measure, value.task): value.value for value in found if value.layer == -1}
        rows.append([lens, *(f"{best[key]:.1%}" for key in keys)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [title, *("  ".join(["", row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows)]


def verdict(lens: str, values: Sequence[AssessmentRow], recall: Recall | None, seed: int) -> list[str]:
    """Return the lines that say whether one lens can be trusted, and on what evidence."""
    faults, lines, judged = [], [], False
    if recall and len({item.cluster for item in recall.items}) >= _FEWEST_ITEMS:
        judged = True
        baselines = {
            "the logit lens": (LOGIT, "recall"),
            "random words": (lens, "recall_unrelated"),
            "other items' words": (lens, "recall_shuffled"),
        }
        leads = {name: recall.lead(lens, baseline, seed) for name, baseline in baselines.items()}
        if level := [name for name, lead in leads.items() if lead.low <= 0]:
            faults.append(f"its recall is not clearly above that of {' or '.join(level)}")
        lines.append(f"Recall, in points: {'; '.join(f'{_points(lead)} over {name}' for name, lead in leads.items())}.")
    whole = {value.measure: value.value for value in values if value.layer == -1}
    if "damage_top1" in whole:
        if whole["damage_top1"] > _MOST_DAMAGE:
            faults.append("deleting even random words damages the output, so edits with it need their controls")
        lines.append(
            f"Deleting random words changes {whole['damage_top1']:.1%} of the next tokens in ordinary text "
            f"(KL {whole['damage_kl']:.3f} nats)."
        )
    if any(value.measure == "autocorrelation" for value in values):
        band = suggest_band(values)
        lines.append(f"Suggested band: layers {describe_layers(band)}." if band else "Its curves show no band.")
    if occupancies := [value for value in values if value.measure == "occupancy"]:
        fullest = max(occupancies, key=lambda value: value.value)
        lines.append(f"Occupancy peaks at {fullest.value:.1f} directions, at layer {fullest.layer}.")

    if faults:
        summary = f"take care: {', and '.join(faults)}."
    elif judged:
        harmless = ", and random deletions do little damage" if "damage_top1" in whole else ""
        summary = f"it sees these tasks{harmless}."
    else:
        summary = f"no verdict, which needs recall on {_FEWEST_ITEMS} items or more."
    return [f"{lens}: {summary}", *(f"  {line}" for line in lines)]


def _points(lead: Lead) -> str:
    return f"{100 * lead.estimate:+.1f} [{100 * lead.low:+.1f}, {100 * lead.high:+.1f}]"
