"""Kinds of chart, as Vega-Lite that is drawn here, so that the page holds plain SVG.

Users' text enters only as data, which Vega never evaluates. Rows keep their order.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import vl_convert

Chart = dict[str, Any]
Rows = Sequence[Mapping[str, Any]]

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#b8a900"]
_STYLE = {
    "font": "Helvetica, Arial, sans-serif",
    "aria": False,
    "view": {"stroke": None},
    "range": {"category": _COLOURS},
    "mark": {"color": _COLOURS[0]},
    "axis": {"gridColor": "#ececec", "labelLimit": 360, "labelFontSize": 11, "titleFontWeight": "normal"},
    "legend": {"labelLimit": 360, "labelFontSize": 11},
    "header": {"labelLimit": 280, "labelFontSize": 12, "labelFontWeight": "bold"},
}


def draw(chart: Chart, rows: Rows) -> str:
    """Return the SVG of a Vega-Lite chart of these rows."""
    panels = list(dict.fromkeys(row.get("panel") for row in rows))
    values = [
        {key: _for_xml(value) for key, value in row.items()} | {"panel_order": panels.index(row.get("panel"))}
        for row in rows
    ]
    return vl_convert.vegalite_to_svg(chart | {"data": {"values": values}, "config": _STYLE}, allowed_base_urls=[])


def _for_xml(value: Any) -> Any:
    return re.sub(r"[\x00-\x1f]", lambda found: repr(found[0])[1:-1], value) if isinstance(value, str) else value


def _named(field: str, **more: Any) -> Chart:
    return {"field": field, "type": "nominal", "sort": None, "title": None, **more}


def _number(field: str, title: str | None, **more: Any) -> Chart:
    return {"field": field, "type": "quantitative", "title": title, **more}


def _layer(mark: str, encoding: Chart, **style: Any) -> Chart:
    return {"mark": {"type": mark, **style}, "encoding": encoding}


def _series(rows: Rows, offset: bool = False) -> Chart:
    if (count := len({row["series"] for row in rows})) < 2:
        return {}
    colour = _named("series", **({"scale": {"scheme": "tableau20"}} if count > len(_COLOURS) else {}))
    return {"color": colour} | ({"yOffset": _named("series")} if offset else {})


def _in_panels(chart: Chart, rows: Rows, free_axis: str = "") -> Chart:
    """Repeat a chart for each `panel` of the rows. `free_axis` names an axis whose scale the panels don't share."""
    if {row["panel"] for row in rows} == {""}:
        return chart | {"width": 600, "height": 280}
    resolve = {"scale": {free_axis: "independent"}} if free_axis else {}
    order = {"field": "panel_order", "op": "min"}
    return {"facet": _named("panel", sort=order), "columns": 3, "spec": chart | {"width": 270}, "resolve": resolve}


def forest(rows: Rows, title: str, null: float | None) -> str:
    """Draw estimates with their intervals. Rows have `label`, `series`, `estimate`, `low` and `high`."""
    place, scale = {"y": _named("label"), **_series(rows, offset=True)}, {"zero": False, "padding": 12}
    layers = [
        _layer("rule", place | {"x": _number("low", title), "x2": {"field": "high"}}, strokeWidth=2),
        _layer("circle", place | {"x": _number("estimate", title, scale=scale)}, size=60, opacity=1),
    ]
    if null is not None:
        layers.append(_layer("rule", {"x": {"datum": null}}, color="#888", strokeDash=[3, 3]))
    return draw({"width": 420, "height": {"step": 14 if "color" in place else 26}, "layer": layers}, rows)


def bars(rows: Rows, one_scale: bool = False) -> str:
    """Draw shares as bars. Rows have `panel`, `label`, `series` and a `value` that is a share."""
    encoding = {"y": _named("label"), "x": _number("value", None, axis={"format": ".0%", "tickCount": 4})}
    text = {"text": _number("value", None, format=".1%"), "color": {"value": "#333"}}
    unseen = _layer("point", {"x": {"datum": 0.04}}, opacity=0)  # A panel of zeros has no scale.
    layers = [{"mark": "bar"}, unseen, _layer("text", text, align="left", dx=3, fontSize=10)]
    encoding |= _series(rows, offset=True)
    chart = {"layer": layers, "encoding": encoding, "height": {"step": 14 if "color" in encoding else 22}}
    return draw(_in_panels(chart, rows, "" if one_scale else "x"), rows)


def stacks(rows: Rows, colours: Mapping[str, str]) -> str:
    """Draw counts as stacked bars. Rows have `label`, `series` and a count of items as `value`."""
    encoding = {
        "y": _named("label"),
        "x": _number("value", "items", axis={"tickMinStep": 1}),
        "color": _named("series", scale={"domain": list(colours), "range": list(colours.values())}),
        "order": _number("order", None),
    }
    ordered = [{**row, "order": list(colours).index(row["series"])} for row in rows]
    return draw({"mark": "bar", "encoding": encoding, "width": 420, "height": {"step": 26}}, ordered)


def lines(rows: Rows, x: str, y: str | None, ranks: bool = False) -> str:
    """Draw curves. Rows have `panel`, `series`, `x` and `y`, and may have `low`, `high` and `onset`.

    Without a title for y, each panel is another quantity.
    """
    colour = {"color": _named("series")} | _series(rows)
    axis = {"tickMinStep": 1, "format": "d"} if all(row["x"] == int(row["x"]) for row in rows) else {}
    across = _number("x", x, scale={"zero": False, "nice": False}, axis=axis)
    scale = {"type": "log", "reverse": True, "domainMin": 1} if ranks else {"zero": False}
    layers = [_layer("line", {"x": across, "y": _number("y", y, scale=scale), **colour}, point={"size": 18})]
    if any("low" in row for row in rows):
        band = {"x": across, "y": _number("low", y), "y2": {"field": "high"}, **colour}
        layers += [_layer("area", band, opacity=0.12), _layer("rule", {"y": {"datum": 0}}, color="#888")]
    if any(row.get("onset") is not None for row in rows):
        layers.append(_layer("rule", {"x": _number("onset", x), **colour}, strokeDash=[4, 3]))
    return draw(_in_panels({"layer": layers, "height": 210}, rows, "" if y else "y"), rows)


def scatter(rows: Rows, x: str, y: str) -> str:
    """Draw points, and a diagonal where `x` and `y` are equal. Rows have `panel`, `x` and `y`."""
    ends = min(min(row["x"], row["y"]) for row in rows), max(max(row["x"], row["y"]) for row in rows)
    scale = {"domain": ends}
    points = {"x": _number("x", x, scale=scale), "y": _number("y", y, scale=scale)}
    diagonal = {name: {"datum": ends[name.endswith("2")]} for name in ("x", "y", "x2", "y2")}
    layers = [_layer("rule", diagonal, color="#ccc"), _layer("circle", points, size=22, opacity=0.55)]
    return draw(_in_panels({"layer": layers, "height": 270}, rows), rows)
