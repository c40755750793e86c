import pytest

from jsvc.schemas.errors import InputError
from jsvc.schemas.loading.spec_files import read_specs

FIRST = """\
name: first
kind: generate
model: some/model
lens: logit
items: {path: items.csv, limit: 5}
formats: {raw: {template: "{q}"}, other: {template: "{q}?"}}
conditions: {clean: {}, ablated: {edit: ablate_top, k: 3}}
"""


def specs(folder, text):
    (folder / "first.yaml").write_text(FIRST)
    (folder / "spec.yaml").write_text(text)
    return read_specs(folder / "spec.yaml")


def test_a_job_is_its_original_but_for_what_it_says(tmp_path):
    changes = "conditions.ablated.k: 7\nformats.other: null\nitems: more.csv\nmodels: [a/b, c/d]\n"
    first, second = specs(tmp_path, f"{FIRST}---\nname: second\nlike: first\n{changes}")
    assert (first.conditions["ablated"].k, second.conditions["ablated"].k) == (3, 7)
    assert (list(first.formats), list(second.formats)) == (["raw", "other"], ["raw"])
    assert (second.items.path.name, second.items.limit) == ("more.csv", None)
    assert [model.id for model in second.chosen_models] == ["a/b", "c/d"]


def test_the_original_may_be_in_a_file_beside_it_and_is_not_run(tmp_path):
    (only,) = specs(tmp_path, "name: second\nlike: first.yaml#first\n")
    assert (only.name, only.items.path) == ("second", tmp_path / "items.csv")
    assert only.registration.name == "second.registration.json"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("like: first.yaml#frist", "Did you mean 'first'"),
        ("like: second", "no job above"),
        ("like: ../first.yaml#first", "in the same folder"),
        ("like: gone.yaml#first", "can't read"),
        ("like: spec.yaml#second", "circle"),
        ("like: first.yaml#first\nformats.others: null", "no 'others' to remove"),
        ("like: first.yaml#first\nconditions.ablated.kk: 1", "line 3.*unknown key 'kk'"),
    ],
)
def test_a_slip_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        specs(tmp_path, f"name: second\n{text}\n")
