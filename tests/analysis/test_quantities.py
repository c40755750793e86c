"""The name and unit of what a contrast estimates."""

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jsvc.analysis.quantities import Quantities
from jsvc.schemas.spec.contrast_spec import ContrastSpec

QUANTITIES = Quantities(
    {
        "formats": {"f": {}},
        "conditions": dict.fromkeys("abcd"),
        "candidates": {"answer": "", "other": ""},
        "metrics": {
            "lead": "other.logprob - answer.logprob",
            "flipped": "other.rank = 1",
            "weaker": "greatest(answer.rank, other.rank)",
            "arrival": "(SELECT min(layer) FROM ranks WHERE rank <= 10)",
            "mixed": "answer.rank - answer.logprob",
            "doubled": "2 * lead",
            "own": {"function": "own.py:f"},
        },
    }
)


@pytest.mark.parametrize(
    ("contrast", "label"),
    [
        ({"of": "a"}, "accuracy (%)"),
        ({"of": "f.a - b"}, "difference in accuracy (points)"),
        ({"of": "(a - b) - (c - d)"}, "difference of differences in accuracy (points)"),
        ({"of": "a", "per": "b"}, "ratio of means of accuracy"),
        ({"of": "a - b", "trend": "level"}, "slope of difference in accuracy on level (points for each unit of level)"),
        ({"of": "a - b", "metric": "lead"}, "mean difference in lead (nats)"),
        ({"of": "a", "metric": "lead", "stat": "onset"}, "onset of lead (layer)"),
        ({"of": "a", "metric": "flipped"}, "mean of flipped (share, where 1 is all)"),
        ({"of": "a", "metric": "weaker", "stat": "median"}, "median of weaker (rank)"),
        ({"of": "a.arrival"}, "mean of arrival (layer)"),
        (
            {"of": "log(a) - (log(b) + log(c)) / 2", "metric": "weaker"},
            "mean difference in log10 of weaker (log10 units)",
        ),
        ({"of": "ln(a / b)", "metric": "weaker"}, "mean difference in ln of weaker (ln units)"),
        ({"of": "a * b", "metric": "lead"}, "mean of (a * b) in lead"),
        ({"of": "a.lead - b.weaker"}, "mean difference in (lead, weaker)"),
        *(({"of": "a - b", "metric": name}, f"mean difference in {name}") for name in ("mixed", "doubled", "own")),
    ],
)
def test_a_quantity_has_a_unit_only_where_that_is_certain(contrast, label):
    assert QUANTITIES.of_contrast(ContrastSpec(**contrast)).label == label


FACTORS = st.sampled_from(["2", "0.5", "3.25"])
SUMS = st.recursive(
    st.sampled_from("abcd"),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-"), inner)
        | st.builds("({} {} {})".format, inner, st.sampled_from("*/"), FACTORS)
        | st.builds("({} * {})".format, FACTORS, inner)
        | st.builds("(-{})".format, inner)
    ),
    max_leaves=6,
)


@given(SUMS)
def test_a_sums_terms_give_what_sql_gives(text):
    values = {"a": 1.5, "b": -7.0, "c": 110.0, "d": 0.01}
    cells = ", ".join(f"{value}::DOUBLE AS {name}" for name, value in values.items())
    [(expected,)] = duckdb.sql(f"SELECT {text} FROM (SELECT {cells})").fetchall()
    terms = QUANTITIES.of_contrast(ContrastSpec(of=text, metric="lead")).terms
    assert terms and sum(term.weight * values[term.cell] for term in terms) == pytest.approx(expected, abs=1e-9)
