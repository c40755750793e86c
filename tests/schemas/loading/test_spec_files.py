import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jsvc.schemas.errors import InputError
from jsvc.schemas.loading.spec_files import read_specs

SPEC = """\
name: study
kind: generate
model: some/model
lens: lenses/lens.pt
items: {path: items.jsonl}
formats:
  direct: {template: "{question}"}
grade: {gold: "{answer}", by: number}
conditions:
  clean: {}
  ablated: {edit: ablate_top, layers: 19-28}
  control: {edit: matched_random, of: ablated, seeds: 3}
"""


@pytest.fixture
def read(tmp_path):
    def read(text, name="spec.yaml"):
        (tmp_path / name).write_bytes(text.encode())
        return read_specs(tmp_path / name)

    return read


def test_defaults_and_shorthands_are_filled_in_and_paths_start_at_the_spec(read, tmp_path):
    (spec,) = read(SPEC)
    assert (spec.model.id, spec.model.label) == ("some/model", "some/model")
    assert (spec.items.path, spec.lens.source) == (tmp_path / "items.jsonl", str(tmp_path / "lenses/lens.pt"))
    ablated, control = spec.conditions["ablated"], spec.conditions["control"]
    assert (ablated.k, ablated.guard, ablated.positions, ablated.protect) == (10, 10, "all", None)
    assert (control.seeds, control.match) == ([0, 1, 2], "applied")
    assert list(spec.cells) == ["clean", "ablated", "control"]


def test_json_windows_line_ends_and_a_resolved_spec_all_read_the_same(read):
    (spec,) = read(SPEC)
    assert read("\ufeff" + SPEC.replace("\n", "\r\n")) == [spec]
    assert read(json.dumps(spec.model_dump(mode="json"), indent="\t"), "spec.json") == [spec]


def test_yamls_traps_stay_text(read):
    text = SPEC.replace("layers: 19-28", "positions: 1:30").replace("clean: {}", "no: {}\n  007:")
    (spec,) = read(text.replace('"{question}"', '"{question}", stop: [no, 1e3], chat: off'))
    assert spec.conditions["ablated"].positions == "1:30"
    assert list(spec.conditions)[:2] == ["no", "007"]
    assert (spec.formats["direct"].stop, spec.formats["direct"].chat) == (["no", "1e3"], False)


def test_a_file_holds_several_jobs_which_may_share_parts(read):
    shared = SPEC.replace("ablated: {", "ablated: &a {") + "  light: {<<: *a, layers: light}\n"
    first, second = read(f"---\n{SPEC}---\n{shared.replace('study', 'other')}---\n")
    assert (first.name, second.name, second.conditions["light"].layers) == ("study", "other", "light")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("formats:", "formts:", "line 6: unknown key 'formts'. Did you mean 'formats'?"),
        ("layers:", "layer:", "line 11: conditions.ablated: unknown key 'layer'. Did you mean 'layers'?"),
        ("kind:", "knd:", "unknown key 'knd'. Did you mean 'kind'?"),
        ("  control:", "  clean:", "line 12: the key 'clean' is repeated"),
        ("name: study", "name: ../up", "line 1: name: '../up' is not a job name"),
        ("name: study", "name: 'null'", "'null' can't be used"),
        ("kind: generate", "kind: generat", "unknown kind 'generat'. Did you mean 'generate'?"),
        ("edit: ablate_top", "edit: ablate_tp", "unknown edit 'ablate_tp'. Did you mean 'ablate_top'?"),
        ("edit: ablate_top, ", "", "conditions.ablated: the key 'edit' is missing"),
        ("19-28", "28-19", "conditions.ablated.layers: '28-19' names no layers"),
        ("layers: 19-28", "k: true", "conditions.ablated.k: True won't do"),
        ("layers: 19-28", "guard: 0, protect: guard", "protects nothing"),
        ("of: ablated", "of: ablatd", "conditions.control.of: 'ablatd' is not a condition. Did you mean 'ablated'?"),
        ("of: ablated", "of: control", "goes in a circle: control -> control"),
        ("of: ablated", "of: clean", "'clean' is clean or a control"),
        ("seeds: 3", "seeds: [1, 1]", "[1, 1] is neither"),
        ("seeds: 3", "seeds: 0", "0 is neither"),
        ("lens: lenses/lens.pt\n", "", "conditions.ablated needs a lens"),
        ("model: some/model", "model: {id: m, dtype: float16}", "model.dtype: 'float16' won't do"),
        ("model: some/model\n", "", "the key 'model' is missing"),
        ('"{answer}"', "{answer}", "line 8: grade.gold: {'answer': None} is not text. Put it in quotes"),
        ('"{question}"', '"\\boxed{} {question}"', "backspace"),
        ('"{question}"', '"\\d {question}"', "line 7: not valid YAML"),
        ('"{question}"', "x, chat: false, system: y", "'system' needs the chat template"),
        ("{path: items.jsonl}", "{limit: 3}", "either 'path' or 'bundled'"),
        ('grade: {gold: "{answer}", by: number}', "contrasts: {a: {of: clean, expect: big}}", "is not a rule"),
        (SPEC, f"{SPEC}---\n{SPEC}", "two jobs are named 'study'"),
        (SPEC, "", "holds no job"),
        (SPEC, "- 1", "a job is a mapping"),
    ],
)
def test_a_fault_is_named_with_its_place_and_value(read, old, new, message):
    assert old in SPEC
    with pytest.raises(InputError) as raised:
        read(SPEC.replace(old, new))
    assert "spec.yaml: " in str(raised.value) and message in str(raised.value)


def test_a_repeated_key_in_json_is_refused(read):
    with pytest.raises(InputError, match="the key 'name' is repeated"):
        read('{"name": "a", "name": "b"}', "spec.json")


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "edit", "of", "x"]), inner),
    max_leaves=4,
)


@given(st.sampled_from(["name", "kind", "model", "lens", "items", "formats", "conditions", "grade", "seed"]), ANYTHING)
def test_no_value_of_a_field_gives_a_traceback(field, value):
    spec = {"name": "a", "kind": "generate", "model": "m", "items": "i.jsonl", "formats": {"f": {"template": "t"}}}
    try:
        assert len(read_specs(spec | {field: value})) == 1
    except InputError as error:
        assert len(str(error)) < 1000


def test_a_generated_task_has_its_generators_name():
    (spec,) = read_specs(
        {"name": "a", "kind": "assess", "model": "m", "lens": "job:j", "items": {"generator": "arithmetic"}}
    )
    assert list(spec.chosen_tasks) == ["arithmetic"]
