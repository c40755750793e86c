"""The checks before a job resumes: that rows outside its spec still fit their items, and that no side file is lost."""

from collections.abc import Callable, Collection
from typing import Any

from ....schemas.errors import Damaged, quote
from ....schemas.spec.kinds.experiment_spec import ExperimentSpec
from ....schemas.spec.kinds.score_spec import ScoreSpec
from ....storage.store import Store, owners
from ...model_run import Decisions, changed
from .field_changes import Fields, altered_settings, with_former_names
from .trial_store import TrialStore


def check_lost_cells(
    job: str, trial_store: TrialStore, lost: Collection[tuple[str, str]], decisions: Decisions
) -> tuple[dict[str, Fields], list[str]]:
    """Refuse an item whose fields no longer fit its rows in a cell that the spec has lost.

    `lost` has pairs of an item and a cell. Returns the fields to store for each such item, with those that were
    renamed since, and a warning if some items can't be checked.
    """
    cells: dict[str, list[dict[str, Any]]] = {}
    for item, cell in sorted(lost):
        if item in trial_store.fields and cell in decisions:
            cells.setdefault(item, []).append(decisions[cell])
    fields = {}
    for item, settings in cells.items():
        old, new = trial_store.stored_fields().get(item, {}), trial_store.fields[item]
        altered = altered_settings(settings, old, new)
        for path in altered.keys() - {"grade.gold"}:
            what = f"items: the field {quote(altered[path])} of item {quote(item)} has changed ({path} had it)"
            raise changed(job, what)
        if altered:
            raise changed(job, f"items: the gold answer of item {quote(item)} has changed")
        fields[item] = with_former_names(settings, old, new)
    if unknown := [item for item in cells if item not in trial_store.stored_fields()]:
        return fields, [
            f"The job's file in `items` was lost, so it is not known whether {len(unknown)} items are those that "
            "the rows outside its present spec were made from."
        ]
    return fields, []


def check_side_files(spec: ExperimentSpec, store: Store, model: str) -> None:
    """Refuse a job whose `ranks` or `edits` are damaged or missing, before it runs: nothing would redo them."""

    def check(side: str, main: str, has_side_rows: Callable[[dict[str, Any]], bool]) -> None:
        store.check_files(side, spec.name, model)
        twins = {file.base_name for file in store.files(f"{side}/job={spec.name}") if owners(file)[1] == model}
        for file in store.files(f"{main}/job={spec.name}"):
            if owners(file)[1] == model and file.base_name not in twins:
                rows = store.read_file(file, lambda rows: rows.to_table(columns=["format", "condition", "edit_share"]))
                if any(map(has_side_rows, rows.to_pylist())):
                    raise Damaged(
                        f"{file.path!r} has lost its file of the same name in `{side}`. "
                        "Restore that, or delete this one too, and submit again to redo its part."
                    )

    if tracking := {form for form in spec.formats if (readout := spec.readout_of(form)) and readout.track}:
        check("ranks", "readouts", lambda row: row["format"] in tracking)
    # An edit of continuations alone has a share, and no rows: those are of the prompt.
    if "edits" in spec.record and not (isinstance(spec, ScoreSpec) and spec.continues):
        cells = set(spec.cells.values())
        check("edits", spec.table, lambda row: (row["format"], row["condition"]) in cells and row["edit_share"] > 0)
