"""Kinds of chart, as Vega-Lite that is drawn here, so that the page holds plain SVG.

Each is as narrow as a phone, with its labels above their marks and its legend below, and the page scales it up. A row's
`says` becomes its mark's label, which the page shows on hover and on focus. Users' text enters only as data and as
titles, which Vega never evaluates. Rows keep their order.
"""

import re
import textwrap
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import vl_convert

Chart = dict[str, Any]
Rows = Sequence[Mapping[str, Any]]
Extent = tuple[float, float]

# The page's dark mode replaces these three, so its style sheet has them too.
_INK, _FAINT, _GRID = "#222222", "#6e6e6e", "#e4e4e4"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#8c8c8c", "#b8a900"]
_SHAPES = ["circle", "square", "diamond", "triangle-up", "cross"]
_WIDTH, _LETTERS, _LINE = 356, 54, 14
_BREAK = "\ue000"
_TEXT = {"labelColor": _INK, "titleColor": _INK, "labelFontSize": 11, "titleFontWeight": "normal", "aria": False}
_STYLE = {
    "font": "Helvetica, Arial, sans-serif",
    "background": None,
    "view": {"stroke": None},
    "mark": {"color": _COLOURS[0], "aria": False},
    "rule": {"color": _COLOURS[0]},
    "text": {"color": _INK, "lineBreak": _BREAK, "lineHeight": _LINE, "fontSize": 12, "align": "left"},
    "title": {"color": _INK, "subtitleColor": _INK, "anchor": "start", "fontSize": 12},
    "axis": _TEXT | {"gridColor": _GRID, "domainColor": _FAINT, "tickColor": _FAINT},
    "legend": _TEXT
    | {
        "orient": "bottom",
        "columns": 1,
        "labelLimit": 0,
        "symbolLimit": 0,
        "symbolOpacity": 1,
        "symbolStrokeWidth": 4,
        "offset": 8,
    },
}


class Figure(NamedTuple):
    """A chart as SVG, with its title and caption. Neighbours that share both are the panels of one figure.

    A caption's first line goes above the figure, and any others below it.
    """

    title: str
    caption: str
    svg: str


def draw(chart: Chart, rows: Rows) -> str:
    """Return the SVG of a Vega-Lite chart of these rows."""
    panels = list(dict.fromkeys(row.get("panel") for row in rows))
    values = [
        {key: _for_xml(value) for key, value in row.items()} | {"panel_order": panels.index(row.get("panel"))}
        for row in rows
    ]
    svg = vl_convert.vegalite_to_svg(chart | {"data": {"values": values}, "config": _STYLE}, allowed_base_urls=[])
    # Vega labels a title whatever it is told, and the page would take that for a mark.
    return re.sub(r'(<g class="mark-text role-title-[^>]*?) role=[^>]*? aria-label="[^"]*"', r"\1", svg)


def _for_xml(value: Any) -> Any:
    unfit = r"[\x00-\x1f\ufffe\uffff]"
    return re.sub(unfit, lambda found: repr(found[0])[1:-1], value) if isinstance(value, str) else value


def _wrapped(text: str, letters: int = _LETTERS) -> list[str]:
    return textwrap.wrap(_for_xml(text), letters) or [""]


def _number(field: str, title: str | None = None, **more: Any) -> Chart:
    return {"field": field, "type": "quantitative", "title": title and _wrapped(title), **more}


def _pixels(field: str) -> Chart:
    return {"value": {"expr": f"datum.{field}"}}


def _layer(mark: str, encoding: Chart, only: str = "", **style: Any) -> Chart:
    """Return a layer of marks. With `only`, it has the rows that have that field."""
    chosen = {"transform": [{"filter": f"isValid(datum.{only})"}]} if only else {}
    return {"mark": {"type": mark, **style}, "encoding": encoding, **chosen}


def _speaking(mark: str, encoding: Chart, only: str = "", says: str = "says", **style: Any) -> Chart:
    return _layer(mark, encoding | {"description": {"field": says}}, only, aria=True, **style)


def _by_series(rows: Rows, always: bool = False) -> tuple[list[dict[str, Any]], Chart, Chart]:
    """Return the rows with their `key`, and the encodings of its colour and shape. `hue` overrides a series' order."""
    hues: dict[str, int] = {}
    keyed = [{**row, "key": _BREAK.join(_wrapped(row["series"], _LETTERS - 4))} for row in rows]
    for row in keyed:
        hues.setdefault(row["key"], row.get("hue", len(hues)))
    if len(hues) < 2 and not always:
        return keyed, {}, {}

    def encoding(choices: Sequence[str]) -> Chart:
        scale = {"domain": list(hues), "range": [choices[hue % len(choices)] for hue in hues.values()]}
        legend = {"labelExpr": f"split(datum.label, '{_BREAK}')"}
        return {"field": "key", "type": "nominal", "title": None, "scale": scale, "legend": legend}

    return keyed, {"color": encoding(_COLOURS)}, {"shape": encoding(_SHAPES)}


def _finish(layers: list[Chart], rows: Rows, height: float, subtitle: str | None = None, gap: int = 6) -> str:
    """Draw layers under the name of the rows' `panel`, or one chart below another if they have several."""
    chart: Chart = {"layer": layers, "height": height}
    if len(panels := {row.get("panel", "") for row in rows}) > 1:
        facet = {"field": "panel", "title": None, "sort": {"field": "panel_order", "op": "min"}}
        return draw({"facet": facet, "columns": 1, "spec": chart | {"width": _WIDTH}}, rows)
    if (panel := panels.pop()) or subtitle:
        below = {"subtitle": _wrapped(subtitle)} if subtitle and panel else {}
        style = {"fontWeight": "bold" if panel else "normal", "offset": gap}
        chart["title"] = {"text": _wrapped(panel or subtitle or "", _LETTERS - 6), **below, **style}
    return draw(chart | {"width": _WIDTH, "autosize": {"type": "fit-x", "contains": "padding"}}, rows)


def _down_the_page(rows: Rows, step: int = _LINE) -> tuple[list[dict[str, Any]], Chart, int]:
    """Give each label a line, and each of its rows a `y` below. Return those rows, the labels' layer, and the height.

    A row's `instead` is a text that stands in place of its marks.
    """
    placed, height = [], 0
    for _, of_a_panel in groupby(rows, lambda row: row.get("panel")):
        members, top = list(of_a_panel), 0
        for label in dict.fromkeys(row["label"] for row in members):
            lines = _wrapped(label)
            placed.append({"panel": members[0].get("panel", ""), "text": _BREAK.join(lines), "y": top + 18})
            top += 8 + _LINE * len(lines)
            for row in (row for row in members if row["label"] == label):
                lines = _wrapped(row.get("instead", ""))
                placed.append({**row, "y": top + step / 2, "instead": _BREAK.join(lines) or None})
                top += step * len(lines)
        height = max(height, top + 6)
    return (
        placed,
        _layer(
            "text", {"x": {"value": 0}, "y": _pixels("y"), "text": {"field": "text"}}, "text", baseline="alphabetic"
        ),
        height,
    )


def forest(rows: Rows, title: str, null: float | None) -> str:
    """Draw estimates with their intervals. Rows have `label`, `series`, `estimate`, `low` and `high`.

    An interval without a `high` runs off the edge as a dashed arrow. A row without an estimate shows its `instead`.
    """
    known = [row[end] for row in rows for end in ("estimate", "low", "high") if row[end] is not None]
    known += [] if null is None else [null]
    least, most = min(known, default=0), max(known, default=1)
    margin = 0.1 * (most - least or abs(most) or 1)
    keyed, colour, shape = _by_series(rows)
    for row in keyed:
        row["edge"] = most + margin if row["high"] is None and row["low"] is not None else None
    placed, labels, height = _down_the_page(keyed)
    ticks = {"tickCount": 6, "grid": False} | ({"tickMinStep": 1} if all(end == int(end) for end in known) else {})
    scale = {"domain": [least - margin, most + margin], "nice": False, "zero": False}
    at = {"y": _pixels("y"), **colour}

    def x(field: str) -> Chart:
        return {"x": _number(field, title, scale=scale, axis=ticks)}

    layers = [
        *(
            [_layer("rule", {"x": {"datum": null}}, color=_FAINT, strokeDash=[3, 3]) | _ONCE]
            if null is not None
            else []
        ),
        _layer("rule", at | x("low") | {"x2": {"field": "high"}}, "high", strokeWidth=2),
        _speaking("point", at | x("estimate") | shape, "estimate", size=60, filled=True, opacity=1),
        labels,
    ]
    if any(row["edge"] is not None for row in keyed):
        layers.insert(
            0, _layer("rule", at | x("low") | {"x2": {"field": "edge"}}, "edge", strokeWidth=2, strokeDash=[4, 3])
        )
        layers.append(_layer("point", at | x("edge"), "edge", shape="triangle-right", size=70, filled=True, opacity=1))
    if any(row.get("instead") for row in keyed):
        text = {"x": {"value": 12}, "y": _pixels("y"), "text": {"field": "instead"}}
        layers.append(_speaking("text", text, "instead", fontStyle="italic", fontSize=11, color=_FAINT))
    return _finish(layers, placed, height)


_ONCE = {"transform": [{"aggregate": [{"op": "count", "as": "rows"}]}]}
"""For a layer that has one mark, however many rows there are."""


def bars(rows: Rows, one_scale: bool = False) -> str:
    """Draw shares as bars on a scale to 100%. Rows have `panel`, `label`, `series` and a `value`.

    `one_scale` has no effect, as every panel has that scale.
    """
    keyed, colour, _ = _by_series(rows)
    placed, labels, height = _down_the_page(keyed)
    most = max(1, *(row["value"] for row in rows))
    axis = {"format": ".0%", "grid": False, "values": [0, 0.25, 0.5, 0.75, 1] if most == 1 else None}
    at = {
        "y": _pixels("y"),
        "x": _number("value", scale={"domain": [0, 1.16 * most], "nice": False}, axis=_given(axis)),
    }
    layers = [
        _layer("rule", at | colour | {"x2": {"datum": 0}}, "value", strokeWidth=11),
        _speaking("text", at | {"text": _number("value", format=".1%")}, "value", dx=4, fontSize=11),
        labels,
    ]
    return _finish(layers, placed, height)


def _given(settings: Chart) -> Chart:
    return {name: value for name, value in settings.items() if value is not None}


def stacks(rows: Rows, colours: Mapping[str, str]) -> str:
    """Draw counts as stacked bars. Rows have `label`, `series` and a count of items as `value`."""
    placed, labels, height = _down_the_page(list({row["label"]: {"label": row["label"]} for row in rows}.values()), 18)
    ends = {row["label"]: {"y": row["y"], "to": 0} for row in placed if "label" in row}
    for row in sorted((row for row in rows if row["value"]), key=lambda row: list(colours).index(row["series"])):
        end = ends[row["label"]]
        placed.append({**row, "y": end["y"], "from": end["to"], "to": end["to"] + row["value"]})
        end["to"] += row["value"]
    scale = {"domain": list(colours), "range": list(colours.values())}
    encoding = {
        "x": _number("from", "items", axis={"tickMinStep": 1, "tickCount": 6, "grid": False}),
        "x2": {"field": "to"},
        "y": _pixels("y - 7"),
        "y2": _pixels("y + 7"),
        "color": {"field": "series", "title": None, "scale": scale, "legend": {"columns": 2}},
    }
    return _finish([_speaking("rect", encoding, "to"), labels], placed, height)


def lines(
    rows: Rows, x: str, y: str | None, ranks: bool = False, *, null: float | None = None, extent: Extent | None = None
) -> str:
    """Draw curves, over an `extent` of y that panels may share. Rows have `panel`, `series`, `x` and `y`.

    They may have `low` and `high`. One with an `onset` has a mark in a lane of its own, which is hollow if `fragile`.
    """
    keyed, colour, shape = _by_series(rows, always=True)
    places = sorted({row["x"] for row in rows})
    axis: Chart = {"tickMinStep": 1, "format": "d", "tickCount": 8} if all(at == int(at) for at in places) else {}
    spacing: Chart = {"zero": False, "nice": False, "padding": 8}
    if len(places) <= 8 and places[0] > 0 and places[-1] >= 20 * places[0]:
        spacing, x = spacing | {"type": "log"}, f"{x} (on a log scale)"
    if len(places) <= 8:
        axis = {"values": places, "format": "~g", "labelOverlap": "greedy"}
    across = {"x": _number("x", x, scale=spacing, axis=axis)}
    names = list(dict.fromkeys(row["key"] for row in keyed))
    for row in keyed:  # Side by side, or one interval would hide another.
        row["aside"] = min(4, 14 / len(names)) * (names.index(row["key"]) - (len(names) - 1) / 2)
    aside: Chart = (
        {"xOffset": {"expr": "datum.aside"}} if len(places) <= 8 and any("low" in row for row in rows) else {}
    )
    scale: Chart = (
        {"type": "log", "reverse": True, "domainMin": 1, "nice": True} if ranks else {"zero": False, "nice": True}
    )
    scale |= {"domain": list(extent)} if extent and extent[0] < extent[1] else {}
    up = {"y": _number("y", scale=scale, axis={"tickCount": 5})}
    layers = [
        _layer("line", across | up | colour, strokeWidth=1.5, invalid="break-paths-show-domains", **aside),
        _speaking("point", across | up | colour | shape, "y", size=34, filled=True, opacity=1, **aside),
    ]
    if any("low" in row for row in rows):
        band = across | colour | {"y": _number("low"), "y2": {"field": "high"}}
        few = _layer("rule", band, "low", strokeWidth=2, opacity=0.6, **aside)
        layers.insert(0, few if len(places) <= 8 else _layer("area", band, opacity=0.12))
    if null is not None:
        layers.insert(0, _layer("rule", {"y": {"datum": null}}, color=_FAINT) | _ONCE)
    for lane, row in enumerate(onsets := [row for row in keyed if row.get("onset") is not None], 1):
        row |= {"lane": 4 - 11 * lane, "solid": 0.0 if row.get("fragile") else 1.0}
    if onsets:
        at = {"x": _number("onset", x), "y": _pixels("lane"), **colour}
        mark = {"shape": "triangle-down", "size": 80, "filled": True, "opacity": 1, "strokeWidth": 1.5}
        outline = {"fillOpacity": _pixels("solid"), "stroke": colour["color"] | {"legend": None}}
        layers.append(_layer("rule", at | {"y2": {"value": 190}}, "onset", strokeDash=[3, 3]))
        layers.append(_speaking("point", at | outline, "onset", "onset_says", **mark))
    return _finish(layers, keyed, 190, y)


def scatter(rows: Rows, x: str, y: str, *, extent: Extent | None = None) -> str:
    """Draw points, and a diagonal where `x` and `y` are equal. Rows have `panel`, `x` and `y`."""
    ends = extent or (min(min(row["x"], row["y"]) for row in rows), max(max(row["x"], row["y"]) for row in rows))
    scale, axis = {"domain": ends}, {"tickCount": 6}
    points = {"x": _number("x", x, scale=scale, axis=axis), "y": _number("y", y, scale=scale, axis=axis)}
    diagonal = {name: {"datum": ends[name.endswith("2")]} for name in ("x", "y", "x2", "y2")}
    layers = [_layer("rule", diagonal, color=_FAINT) | _ONCE, _speaking("circle", points, size=26, opacity=0.6)]
    return _finish(layers, rows, 290)
