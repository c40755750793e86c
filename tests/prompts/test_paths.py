"""Paths into fields, in templates and wherever else a spec names a field."""

import json
import pickle

import pytest
from experiments import ITEMS
from hypothesis import given, settings
from hypothesis import strategies as st

from jsvc.prompts.items import read_items
from jsvc.schemas.errors import InputError
from jsvc.schemas.fields.template_syntax import fields_named, stray_paths
from jsvc.schemas.fields.templates import render, render_words
from jsvc.schemas.spec.items_spec import ItemsSpec
from jsvc.service import validate

FIELDS = {
    "q": {"stem": "S {q.stem}", "Choices": [{"text": "x"}, {"text": 2}], "a.b": "dotted", "0": "zero", "gap": None},
    "list": ["u", "v"],
    "m": {"n": "nested"},
    "m.n": "literal",
    "m.list": [True],
    "word": "text",
}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{q.stem}", "S {q.stem}"),
        ("{list[0]}{list[1]}{list[-1]}", "uvv"),
        ("{Q.choices[1].TEXT}", "2"),
        ("{q['a.b']} {q[\"a.b\"]} {q[stem]} {q.0}", "dotted dotted S {q.stem} zero"),
        ("{m.n} {m[n]} {m.list[0]}", "literal nested true"),
        (r"\frac{a.b}{1.5} {x[0]} {word.}", r"\frac{a.b}{1.5} {x[0]} {word.}"),
        (r"{{list[0]}} \boxed{{{list[0]}}} \boxed{{list[0]}", r"{list[0]} \boxed{u} \boxed{u"),
        ('{"a": {list[0]}}', '{"a": u}'),
    ],
)
def test_a_path_reaches_into_a_field_and_other_braces_stay(template, expected):
    assert render(template, FIELDS) == expected


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{q.stm}", "'q' has no key 'stm'. Did you mean 'stem'"),
        ("{list[2]}", "'list' is a list of 2"),
        ("{list[-3]}", "'list' is a list of 2"),
        ("{list.0}", r"as in \[0\]"),
        ("{list[0:1]}", "leads nowhere"),
        ("{list[0}", "is not a path"),
        ("{list[0]x}", "is not a path"),
        ("{word[0]}", "neither an object nor a list"),
        ("{word.__class__}", "neither an object nor a list"),
        ("{q.gap}", "holds None"),
        ("{q.choices}", "not text or a number. Name an entry"),
        ("{q.choices[0]}", r"Name a key, as in 'q.choices\[0\].text'"),
    ],
)
def test_a_path_that_ends_at_no_text_is_an_error(template, message):
    with pytest.raises(InputError, match=message):
        render(template, FIELDS)


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.integers(0, 3) | st.text("abé_", min_size=1, max_size=3), max_size=6), st.text("{}ab.[]"))
def test_a_value_is_found_at_any_depth(steps, text):
    value, path = text, ""
    for step in reversed(steps):
        value = {step: value, "other": 0} if isinstance(step, str) else [*range(step), value, None]
        path = (f".{step}" if isinstance(step, str) else f"[{step}]") + path
    assert render(f"<{{root{path}}}>", {"root": value}) == f"<{text}>"


def test_a_path_may_name_a_list_of_words():
    fields = {"choices": {"text": ["a", 1], "deep": [["b"]]}}
    assert render_words(["{choices.text}", "{choices.deep[0]}", "{choices.text[0]}s"], fields) == ["a", "1", "b", "as"]
    with pytest.raises(InputError, match=r"'choices.deep\[0\]' holds \['b'\]"):
        render_words(["{choices.deep}"], fields)


def test_the_fields_that_templates_read_are_named_as_the_items_spell_them():
    spec = {"a": ["{Q.stem} {{word}}", {"b": r"{m.n} \sqrt{x.y} {lst[0]}"}], "n": 3}
    assert fields_named(spec, FIELDS) == {"q", "m.n"}
    assert stray_paths(spec, FIELDS) == ["lst[0]"]


def test_an_item_without_a_field_that_others_have_does_not_get_the_path_as_text(tmp_path):
    (path := tmp_path / "items.json").write_text(json.dumps([{"n": 1}, {"meta": {"hint": "h"}}]))
    (item,) = pickle.loads(pickle.dumps(read_items(ItemsSpec(path=path, limit=1))))
    with pytest.raises(InputError, match=r"no field 'meta' for 'meta\.hint', though other items have it"):
        render("{meta.hint}", item.fields)


def test_a_job_on_nested_items_stores_what_it_does_on_flat_ones(lab):
    def run(name, items, at):
        prompt, middle, other, answer = ("{" + at(key) + "}" for key in ("prompt", "middle", "other", "answer"))
        record = lab.run(
            "score",
            items,
            name=name,
            formats={"raw": {"template": f"{prompt}{middle} ", "prefill": other, "chat": False}},
            candidates={"answer": answer},
            conditions={
                "clean": {},
                "swap": {"edit": "swap", "source": middle, "target": other, "layers": "1-3"},
                "patch": {"edit": "patch", "donor": f"{answer} {middle} ", "positions": {"word": middle}, "layers": 2},
            },
            filters={"apart": {"distinct": [middle, other]}},
            readout={"layers": 2, "top": 0, "track": {"word": [middle]}},
            contrasts={
                "by": {"of": "swap - clean", "metric": "answer.logprob", "by": at("group")},
                "trend": {"of": "swap - clean", "metric": "answer.logprob", "trend": at("size")},
            },
        )
        scores = lab.rows(f"SELECT item, condition, logprob FROM scores WHERE job = '{name}' ORDER BY ALL")
        return scores, [(row.subgroup, row.estimate) for row in record.contrasts]

    flat = [item | {"size": n} for n, item in enumerate(ITEMS[:4])]
    scores, contrasts = run("flat", flat, str)
    assert len(scores) == 12 and {"x", "y"} <= {subgroup for subgroup, _ in contrasts}
    nested = [{"name": item["name"], "in": [item]} for item in flat]
    assert run("nested", nested, "in[0].{}".format) == (scores, contrasts)


def test_a_path_from_no_field_is_warned_of_and_skips_what_is_optional(lab):
    formats = {
        "raw": {"template": r"{promt.text} \sqrt{a.b}", "chat": False},
        "hinted": {"template": "{meta.hint}", "chat": False, "optional": True},
    }
    filters = {"short": {"single_token": ["{meta.word}"], "optional": True}}
    record = lab.run("score", ITEMS[:2], formats=formats, filters=filters)
    assert validate(lab.spec("score", ITEMS[:2], formats=formats, filters=filters))[0]["warnings"] == record.warnings
    warnings = " ".join(record.warnings)
    assert "'{promt.text}' starts at no field" in warnings and "Did you mean 'prompt'" in warnings
    assert "format 'hinted' is skipped" in warnings and "filter 'short' is skipped" in warnings
    assert record.trials == 2 and "a.b" not in warnings and "{meta." not in warnings
