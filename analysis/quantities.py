"""What a contrast's estimates are of, and in what unit, as read from its expression and from its metrics'.

A unit is named only where it is certain: a difference of ranks is in ranks, and a product of two metrics has none.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..schemas.errors import InputError
from ..schemas.fields.doses import as_written, with_settings_quoted
from ..schemas.fields.sql_trees import Node, spell, walk
from ..schemas.runtime.tables import TABLES
from ..schemas.spec.contrast_spec import ContrastSpec
from .metrics.expressions import Expression

SHARE = "share, where 1 is all"
_UNITS = {
    **dict.fromkeys(("correct", "repetition", "edit_share"), SHARE),
    **dict.fromkeys(("logprob", "kl"), "nats"),
    **dict.fromkeys(("length", "tokens"), "tokens"),
    **{"per_token": "nats a token", "log_odds": "log-odds", "rank": "rank", "layer": "layer"},
}
_LOGARITHMS = {"ln": "ln", "log": "log10", "log10": "log10", "log2": "log2"}
_KEEP_THE_UNIT = {"+", "-", "abs", "greatest", "least", "min", "max", "avg", "median", "any_value"}
_TRUE_OR_FALSE = ("COMPARE_", "CONJUNCTION_", "OPERATOR_NOT", "OPERATOR_IS_")


class Term(NamedTuple):
    """One cell's metric in a sum, such as the second half of `log10(a) - log10(b) / 2`."""

    weight: float
    cell: str
    metric: str
    logarithm: str = ""


class Quantity(NamedTuple):
    """What a contrast's estimates are of. Two that have the same `name` and `unit` can share an axis."""

    name: str
    """Such as `mean difference in lead`."""
    unit: str
    """The unit of the numbers as they are shown, which for an accuracy is 100 times the stored one. It may be empty."""
    metrics: tuple[str, ...]
    terms: tuple[Term, ...] = ()
    """The expression as a weighted sum, if it is one and has no `per`."""

    @property
    def label(self) -> str:
        """The name with the unit, for an axis."""
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def plain_cells(self) -> tuple[str, ...]:
        """The cell of `a`, or the two of `a - b`, on one metric. Any other expression has none."""
        terms = sorted(self.terms, reverse=True)
        is_plain = [term.weight for term in terms] in ([1], [1, -1]) and len(self.metrics) == 1
        return tuple(term.cell for term in terms) if is_plain else ()


class Quantities:
    """Names the quantities of one job, from its stored spec."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        self._metrics: Mapping[str, Any] = spec.get("metrics", {})
        self._formats, conditions = spec.get("formats", {}), spec.get("conditions", {})
        self._conditions = set(map(as_written, conditions))
        scored = [*spec.get("candidates", ()), *spec.get("continuations", ())]
        self._names = {*self._formats, *self._conditions, *self._metrics, *scored}
        self._trees: dict[str, Node] = {}

    def of_contrast(self, contrast: ContrastSpec) -> Quantity:
        """Return what a contrast's estimates are of."""
        metrics = self.metrics_in(contrast.metric, contrast.of, contrast.per)
        in_points = metrics == ("correct",) and not contrast.per and contrast.stat != "onset"
        what, unit, terms = self._side(contrast.of, contrast.metric)
        if in_points:
            unit = "\N{MULTIPLICATION SIGN} 100" if unit != SHARE else "points" if "difference" in what else "%"
        if contrast.per:
            below = self._side(contrast.per, contrast.metric)[0]
            name = f"ratio of {_centre(contrast.stat, what)} to {_centre(contrast.stat, below)}"
            return Quantity(f"ratio of {contrast.stat}s of {what}" if what == below else name, "", metrics)
        if contrast.trend:
            unit = f"{'points' if unit == '%' else unit} for each unit of {contrast.trend}" * bool(unit)
            return Quantity(f"slope of {what} on {contrast.trend}", unit, metrics, terms)
        if contrast.stat == "onset":
            return Quantity(f"onset of {what}", "layer", metrics, terms)
        is_accuracy = contrast.stat == "mean" and what.endswith("accuracy")
        return Quantity(what if is_accuracy else _centre(contrast.stat, what), unit, metrics, terms)

    def of_curve(self, contrast: ContrastSpec) -> Quantity:
        """Return what an onset's curve is of, in its stored unit."""
        what, unit, _ = self._side(contrast.of, contrast.metric)
        return Quantity(_centre("mean", what), unit, self.metrics_in(contrast.metric, contrast.of))

    def metrics_in(self, metric: str, *expressions: str | None) -> tuple[str, ...]:
        """Return the metrics that expressions of cells use, where a bare cell stands for `metric`."""
        names = (node for text in expressions if text for node in _names(self._tree(with_settings_quoted(text))))
        return tuple(dict.fromkeys(self._operand(node, metric).metric for node in names))

    def parts_of(self, metric: str) -> list[str]:
        """Return the names that a metric's SQL uses. One that a contrast spells out is its own SQL."""
        sql = self._metrics.get(metric, metric)
        return [".".join(node["column_names"]) for node in _names(self._tree(sql))] if isinstance(sql, str) else []

    def unit_of(self, metric: str, above: tuple[str, ...] = ()) -> str:
        """Return a metric's unit, or "" if it is not known. `above` are the metrics that are being worked out."""

        def of_a_name(node: Node) -> str:
            parts = node["column_names"]
            if (name := ".".join(parts)) in self._metrics and name not in (metric, *above):
                return self.unit_of(name, (metric, *above))
            return "" if parts[0] == "item" else _UNITS.get(parts[-1], "")

        sql = self._metrics.get(metric, metric)
        return SHARE if metric == "correct" else _unit(self._tree(sql), of_a_name) if isinstance(sql, str) else ""

    def _side(self, text: str, metric: str) -> tuple[str, str, tuple[Term, ...]]:
        """Return what an expression gives for one item, its unit, and its terms if it is a sum."""
        tree, metrics = self._tree(with_settings_quoted(text)), self.metrics_in(metric, text)
        named = ", ".join("accuracy" if name == "correct" else name for name in metrics)
        named = f"({named})" if len(metrics) > 1 else named
        terms = tuple(_terms(tree, lambda node: self._operand(node, metric)))
        unit = _common([self.unit_of(name) for name in metrics])
        if len(logarithms := {term.logarithm for term in terms}) == 1:
            if logarithm := logarithms.pop():
                named, unit = f"{logarithm} of {named}", f"{logarithm} units"
            total, above = (round(sum(max(term.weight, least) for term in terms), 9) for least in (-1e9, 0))
            if len(terms) == 1 == total:
                return named, unit, terms
            if total == 0 and above in (1, 2):
                return f"difference {'in' if above == 1 else 'of differences in'} {named}", unit, terms
        unit = _unit(tree, lambda node: self.unit_of(self._operand(node, metric).metric))
        has_a_bare_cell = "" in self.metrics_in("", text)
        return f"({text})" + f" in {metric}" * has_a_bare_cell, unit, terms

    def _operand(self, node: Node, metric: str) -> Term:
        parts = node["column_names"]
        length = 2 if parts[0] in self._formats and parts[1:] and as_written(parts[1]) in self._conditions else 1
        return Term(1, ".".join(parts[:length]), ".".join(parts[length:]) or metric)

    def _tree(self, text: str) -> Node:
        if text not in self._trees:
            try:
                self._trees[text] = Expression(text, self._names, TABLES).tree
            except InputError:  # An earlier release took it.
                self._trees[text] = {}
        return self._trees[text]


def _centre(stat: str, what: str) -> str:
    return f"{stat} {what}" if what.startswith("difference ") else f"{stat} of {what}"


def _names(tree: Node) -> list[Node]:
    return [node for node in walk(tree) if node.get("class") == "COLUMN_REF"]


def _arguments(node: Node) -> list[Node]:
    """Return a function's arguments, which are its `children` before DuckDB 2."""
    return [argument["expression"] for argument in node.get("arguments", ())] or node.get("children", [])


def _common(units: list[str]) -> str:
    return units[0] if len(set(units)) == 1 else ""


def _unit(node: Node, of_a_name: Callable[[Node], str]) -> str:
    if node.get("type", "").startswith(_TRUE_OR_FALSE):
        return SHARE
    if node.get("class") == "COLUMN_REF":
        return of_a_name(node)
    if node.get("class") == "CAST":
        return _unit(node["child"], of_a_name)
    if node.get("subquery_type") == "SCALAR":
        return _common([_unit(column, of_a_name) for column in node["subquery"]["node"].get("select_list", ())])
    if (function := node.get("function_name")) not in _KEEP_THE_UNIT:
        return ""
    unit = _common([_unit(argument, of_a_name) for argument in _arguments(node)])
    return "" if (function, unit) == ("+", SHARE) else unit


def _number(node: Node) -> float | None:
    return float(text) if node.get("class") == "CONSTANT" and (text := spell(node))[-1].isdigit() else None


def _terms(node: Node, operand: Callable[[Node], Term]) -> list[Term]:
    """Return an expression as a weighted sum of cells or of their logarithms, or nothing if it is none."""

    def times(factor: float | None, argument: Node) -> list[Term]:
        return [term._replace(weight=factor * term.weight) for term in _terms(argument, operand)] if factor else []

    if node.get("class") == "COLUMN_REF":
        return [operand(node)]
    match node.get("function_name"), _arguments(node):
        case "-", [argument]:
            return times(-1, argument)
        case "+" | "-" as sign, [left, right]:
            sides = times(1, left), times(1 if sign == "+" else -1, right)
            return [*sides[0], *sides[1]] if all(sides) else []
        case "*", [left, right]:
            return times(_number(left), right) or times(_number(right), left)
        case "/", [left, right]:
            return times((divisor := _number(right)) and 1 / divisor, left)
        case name, [argument] if name in _LOGARITHMS:
            factors = _arguments(argument) if argument.get("function_name") == "/" else [argument]
            if all(factor.get("class") == "COLUMN_REF" for factor in factors):
                signed = zip((1, -1), map(operand, factors), strict=False)
                return [term._replace(weight=sign, logarithm=_LOGARITHMS[name]) for sign, term in signed]
    return []
