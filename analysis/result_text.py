"""A job's results in words and columns, the same in a terminal and in a report."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..schemas.runtime.records import CellSummary, Estimate, JobRecord, Registration, SearchedSetting
from ..schemas.spec.contrast_spec import ContrastSpec
from .quantities import Quantities
from .statistics.cautions import fragile_onset
from .statistics.resampling import ALPHA

Table = dict[str, list[Any]]
"""The cells of each column, by its heading."""

_LONGEST_CURVES = 60
"""The most estimates by window that a table shows. Beyond that, sweeps would bury the other estimates."""


class EstimateTables:
    """A job's estimates as tables, with numbered warnings. Accuracies, which are in points, have a separate table."""

    def __init__(self, record: JobRecord) -> None:
        rows, self.omitted = record.contrasts, ""
        if len(windows := [row for row in rows if row.window_start >= 0]) > _LONGEST_CURVES:
            rows = [row for row in rows if row.window_start < 0]
            names = ", ".join(dict.fromkeys(row.contrast for row in windows))
            warned = f"{sum(bool(row.warnings) for row in windows):,} with warnings"
            self.omitted = f"The `contrasts` table has {len(windows):,} estimates by window, {warned}: {names}."
        self.warnings = {
            text: n for n, text in enumerate(dict.fromkeys(w for row in rows for w in warnings_of(row)), 1)
        }
        self.tables = [
            _table(record, shown, self._columns(record, in_points))
            for in_points in (True, False)
            if (shown := [row for row in rows if (row.unit == "accuracy") == in_points])
        ]

    def _columns(self, record: JobRecord, in_points: bool) -> dict[str, Callable[[Any], Any]]:
        registered = record.registration and record.registration.registered
        quantities, contrasts = Quantities(record.spec), record.spec.get("contrasts", {})
        names = {name: quantities.of_contrast(ContrastSpec.model_validate(contrasts[name])).name for name in contrasts}

        def quantity(row: Estimate) -> str | None:
            name = names.get(row.contrast) or describe_quantity(row)
            return None if name in ("accuracy", "difference in accuracy") else name

        return {
            "contrast": lambda row: row.contrast,
            "setting": lambda row: row.setting or None,
            "subgroup": lambda row: row.subgroup or None,
            "window": lambda row: row.window_start if row.window_start >= 0 else None,
            "limit": _limit,
            "of": quantity,
            "points" if in_points else "estimate": lambda row: row.spell(row.estimate),
            "95% interval": _interval,
            "depth": lambda row: None if row.depth_share is None else f"{row.depth_share:.0%}",
            "p": lambda row: spell_probability(row.p),
            "p needed": lambda row: spell_probability(row.threshold),
            "items": lambda row: row.n,
            "clusters": lambda row: row.clusters if row.clusters != row.n else None,
            "left out": lambda row: row.left_out_why,
            "rule": lambda row: row.rule,
            "verdict": describe_verdict,
            "standing": lambda row: row.registration if registered else None,
            "warnings": lambda row: ", ".join(str(self.warnings[text]) for text in warnings_of(row)) or None,
        }


def cell_table(record: JobRecord, cells: Sequence[CellSummary]) -> Table:
    """Return the table of cells: their trials, accuracy, truncation, edit share, damage and means of metrics."""

    def metric(name: str) -> Callable[[CellSummary], str | None]:
        return lambda cell: None if (mean := cell.metrics.get(name)) is None else f"{mean:.4g}"

    columns: dict[str, Callable[[Any], Any]] = {
        "cell": lambda cell: cell.cell,
        "limit": _limit,
        "trials": lambda cell: cell.trials,
        "accuracy": lambda cell: _percent(cell.accuracy),
        "unparsed": lambda cell: _percent(cell.unparsed),
        "truncated": lambda cell: _percent(cell.truncated),
        "edit share": lambda cell: None if cell.edit_share is None else f"{cell.edit_share:.3f}",
        "kl": lambda cell: None if cell.kl is None else f"{cell.kl:.3f}",
        "length": lambda cell: None if cell.length is None else f"{cell.length:.1f}",
        "repetition": lambda cell: _percent(cell.repetition),
        **{f"mean {name}": metric(name) for cell in cells for name in cell.metrics},
    }
    return _table(record, cells, columns) if cells else {}


def search_table(record: JobRecord) -> Table:
    """Return the table of a calibration's search: each setting's effect and damage, and what became of it."""
    if not record.search:
        return {}

    def damage(name: str) -> Callable[[SearchedSetting], str]:
        return lambda one: ", ".join(row.spell(row.estimate) for row in one.damage if row.contrast == name)

    first = record.search.settings[0]
    columns: dict[str, Callable[[Any], Any]] = {
        "setting": lambda one: one.effect.setting,
        "items": lambda one: one.effect.n,
        _heading(first.effect): lambda one: one.effect.spell(one.effect.estimate),
        "95% interval": lambda one: _interval(one.effect),
        **{_heading(row): damage(row.contrast) for row in first.damage},
        "outcome": lambda one: one.fate,
    }
    return {name: [value(one) or "" for one in record.search.settings] for name, value in columns.items()}


def _heading(row: Estimate) -> str:
    return f"{row.contrast} ({'points' if row.unit == 'accuracy' else row.metric})"


def _interval(row: Estimate) -> str | None:
    return None if row.low is None else row.spell_interval()


def describe_registration(registration: Registration) -> list[str]:
    """Return lines that say whether and when a design was registered, and how it has been amended."""
    if not registration.registered:
        return ["Exploratory: the design is not registered."]
    when = f"{registration.registered:%F %R} UTC" + ", after results existed" * registration.after_results
    if registration.standing == "registered":
        return [f"Registered {when}."]
    amendment = "The amendment is not registered."
    if registration.amended:
        late = ", after results existed" * registration.amended_after_results
        amendment = f"The amendment was registered {registration.amended:%F %R} UTC{late}."
    return [f"Amended since it was registered ({when}). {amendment}", *(f"  {line}" for line in registration.changes)]


def describe_provisional(record: JobRecord) -> list[str]:
    """Return the line that marks a job's results as provisional, or nothing where they are not."""
    done = f"{record.trials_done:,} of {record.trials:,} trials"
    return [
        f"Provisional: these results are of the items that are done ({done}), and will change."
    ] * record.provisional


def describe_tests(tests: int, registered: int | None = None) -> str:
    """Return a sentence on the size of the family of confirmatory tests, and its threshold."""
    if tests == 1:
        text = f"The spec file has 1 confirmatory test, with a threshold of {ALPHA:g}"
    else:
        text = f"The spec file's {tests:,} confirmatory tests share a Bonferroni threshold of {ALPHA / tests:.3g}"
    if registered is None:
        return f"{text}."
    return f"{text}, as registered." if registered == tests else f"{text}; the registered count is {registered:,}."


def tests_in(record: JobRecord) -> list[str]:
    """Return the sentence on a job's confirmatory tests, or nothing where it has none."""
    tests = next((row.tests for row in record.contrasts if row.tests), None)
    return [describe_tests(tests, record.registration.tests if record.registration else None)] if tests else []


def describe_activations(model: str, size: Mapping[str, int]) -> str:
    """Return a sentence on how large a model's `activations` can become."""
    taken = f"{size['bytes'] / 1e9:,.1f} GB" if size["bytes"] >= 1e9 else f"{size['bytes'] / 1e6:,.2f} MB"
    return f"The activations of {model} will be at most {size['states']:,} states, or {taken}."


def describe_quantity(row: Estimate) -> str:
    """Return an estimate's statistic and metrics, such as `mean of correct`. `Quantities` also reads its expression."""
    return f"{f'ratio of {row.stat}s' if row.unit == 'ratio' else row.stat} of {row.metric}"


def warnings_of(row: Estimate) -> list[str]:
    """Return an estimate's warnings, with that of a fragile onset even if an earlier release stored it without."""
    return list(dict.fromkeys([*fragile_onset(row), *row.warnings]))


def describe_verdict(row: Estimate) -> str | None:
    """Return a verdict as the table `contrasts` spells it, with its note, or else why there is none."""
    if row.verdict and row.provisional:
        return f"{row.verdict} (provisional)"
    if row.verdict:
        return f"{row.verdict} ({row.note})" if row.note else row.verdict
    return row.note and f"none: {row.note}"


def _limit(row: CellSummary | Estimate) -> int | None:
    return row.token_limit if row.token_limit > 0 else None


def spell_probability(value: float | None) -> str | None:
    """Return a `p` or a threshold as text for a reader."""
    return None if value is None else f"{value:.4f}" if value >= 0.00009 else f"{value:.1e}"


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"


def _table(record: JobRecord, rows: Sequence[Any], columns: Mapping[str, Callable[[Any], Any]]) -> Table:
    """Return the columns' values for these rows. A column that is None in every row is left out."""
    table = {"model": [row.model for row in rows]} if len(record.models) > 1 else {}
    table |= {name: list(map(value, rows)) for name, value in columns.items()}
    filled = [name for name in table if {*table[name]} != {None}]
    return {name: ["" if value is None else value for value in table[name]] for name in filled}
