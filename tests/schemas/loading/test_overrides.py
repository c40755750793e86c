"""`--set` and `--limit`."""

import pytest
from studies import jsvc

from jsvc.schemas.errors import InputError
from jsvc.schemas.loading.documents import parse_value
from jsvc.schemas.loading.overrides import list_overrides
from jsvc.schemas.loading.spec_files import read_specs

SPEC = """\
{name: lens, kind: fit, models: [a/b, c/d], items: texts.txt}
---
name: study
kind: generate
model: a/b
lens: job:lens
items: {path: items.jsonl, limit: 50}
formats:
  one: &same {template: "{question}", max_new_tokens: 5}
  two: *same
"""


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    return tmp_path / "spec.yaml"


def test_a_change_goes_to_the_job_that_it_names_or_else_to_those_that_have_the_field(spec):
    fit, study = read_specs(spec, list_overrides({"seed": 3, "lens:replicas": 2, "formats.one.max_new_tokens": 9}, 7))
    assert [(job.seed, job.replicas, job.items.limit) for job in (fit, study)] == [(3, 2, 7), (3, None, 7)]
    assert [form.max_new_tokens for form in study.formats.values()] == [9, 5]


def test_a_section_that_was_written_as_a_bare_value_keeps_it(spec):
    changes = {"study:model.dtype": "float32", "lens:models.1.dtype": "bfloat16", "lens.centre": True}
    fit, study = read_specs(spec, list_overrides(changes, 1))
    assert [(model.id, model.dtype) for model in (*fit.models, study.model)] == [
        ("a/b", "auto"),
        ("c/d", "bfloat16"),
        ("a/b", "float32"),
    ]
    assert (study.lens.source, study.lens.centre, fit.items.path) == ("job:lens", True, spec.with_name("texts.txt"))


def test_a_value_reads_as_it_would_in_the_file():
    assert list(map(parse_value, ["5", "no", "19-28", "[1, 2]", "'{x}'", ""])) == [
        5,
        "no",
        "19-28",
        [1, 2],
        "{x}",
        None,
    ]


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("sed", 1, "--set sed: unknown key 'sed'. Did you mean 'seed'"),
        ("items.limit", "ten", "--set items.limit: items.limit: 'ten' won't do"),
        ("stdy:seed", 1, "no job 'stdy'. Did you mean 'study'"),
        ("lens:models.2.dtype", "auto", "models is a list of 2"),
        ("kind.x", 1, "kind is 'fit', which has no 'x'"),
        ("items..limit", 1, "is not a field"),
    ],
)
def test_a_bad_change_is_named_and_the_file_is_not_blamed(spec, field, value, message):
    with pytest.raises(InputError, match=message):
        read_specs(spec, list_overrides({field: value}, None))


@pytest.mark.parametrize("option", ["--set=seed", "--set=seed=[", "--limit=0"])
def test_a_bad_option_exits_2(spec, option):
    result = jsvc("validate", spec, option)
    assert result.exit_code == 2 and option.split("=")[0] in result.stderr
