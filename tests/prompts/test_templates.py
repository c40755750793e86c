import pytest
from hypothesis import given
from hypothesis import strategies as st

from jsvc.schemas.errors import InputError
from jsvc.schemas.fields.templates import render

FIELDS = {"q": "Q", "n": 7, "two words": "W", "nothing": None, "list": ["a"]}


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{q} {n} {two words}", "Q 7 W"),
        (r"in \boxed{}.", r"in \boxed{}."),
        (r"is \boxed{", r"is \boxed{"),
        (r"\boxed{{}}", r"\boxed{}"),
        (r"\boxed{{q}}", r"\boxed{q}"),
        (r"\boxed{{{q}}}", r"\boxed{Q}"),
        (r"\boxed{{q}", r"\boxed{Q"),
        (r"\boxed{{", r"\boxed{{"),
        (r"\boxed{\frac{1}{2}}", r"\boxed{\frac{1}{2}}"),
        ('{"a": {"b": {n}}}', '{"a": {"b": 7}}'),
        ('{{"a": {{"b": {n}}}}}', '{"a": {"b": 7}}'),
        ("{{1}, {2}}", "{{1}, {2}}"),
        ("}} {x.__class__}", "}} {x.__class__}"),
    ],
)
def test_only_fields_and_matched_double_braces_change(template, expected):
    assert render(template, FIELDS) == expected


@pytest.mark.parametrize(
    ("template", "message"),
    [("{lst}", "no field 'lst'. Did you mean 'list'"), ("{nothing}", "holds None"), ("{list}", r"holds \['a'\]")],
)
def test_a_field_that_is_missing_or_not_text_is_an_error(template, message):
    with pytest.raises(InputError, match=message):
        render(template, FIELDS)


@given(st.text("{}q\\ "))
def test_an_items_text_is_never_a_template(text):
    assert render("<{q}>", {"q": text}) == f"<{text}>"


BALANCED = st.recursive(
    st.sampled_from(["{q}", "q", " ", ""]),
    lambda inner: st.tuples(inner, inner).map("".join) | inner.map("{{%s}}".__mod__),
)


@given(BALANCED)
def test_matched_braces_read_as_in_python(template):
    assert render(template, FIELDS) == template.format(q="Q")


@given(st.text("{}q1 ", max_size=14))
def test_any_braces_render_or_name_a_field_and_lose_no_text(template):
    try:
        text = render(template, {"q": "q"})
    except InputError as error:
        assert "no field" in str(error)
    else:
        assert [char for char in text if char not in "{}"] == [char for char in template if char not in "{}"]
