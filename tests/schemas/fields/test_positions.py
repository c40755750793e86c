import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from jsvc.prompts.items import Item
from jsvc.prompts.regions import Regions
from jsvc.prompts.tokenising import Prompter
from jsvc.schemas.errors import InputError, Unusable
from jsvc.schemas.fields.positions import resolve_positions
from jsvc.schemas.loading.spec_files import read_specs


def chosen(positions, prompt=5, new=4):
    return [index for start, stop in resolve_positions(positions, prompt, new) for index in range(start, stop)]


@pytest.mark.parametrize(
    ("positions", "expected"),
    [
        ("all", [0, 1, 2, 3, 4, 5, 6, 7]),
        ("prompt", [0, 1, 2, 3, 4]),
        ("last", [4]),
        ("generated", [5, 6, 7]),
        ("1:", [1, 2, 3, 4, 5, 6, 7]),
        (":2", [0, 1]),
        ("0:2", [0, 1]),
        ("-2:", [3, 4]),
        ("1:-1", [1, 2, 3]),
        ([-1, 0, 4, 6], [0, 4, 6]),
        (-2, [3]),
    ],
)
def test_positions_count_through_the_generation_and_back_from_the_prompts_end(positions, expected):
    assert chosen(positions) == expected


@pytest.mark.parametrize("positions", ["3:3", ":0", "9:", [8], [-6], "::2", "first", [], 1.0])
def test_positions_that_would_leave_a_run_clean_or_mean_nothing_are_refused(positions):
    with pytest.raises(InputError):
        chosen(positions)


def test_one_new_token_has_no_generated_position():
    with pytest.raises(InputError, match="'generated' is empty"):
        chosen("generated", new=1)


@given(st.none() | st.integers(-9, 9), st.integers(-9, -1), st.integers(1, 9))
def test_a_slice_with_a_negative_bound_is_pythons_slice_of_the_prompt(start, stop, prompt):
    text = f"{'' if start is None else start}:{stop}"
    if expected := list(range(prompt))[start:stop]:
        assert chosen(text, prompt) == expected
    else:
        with pytest.raises(InputError):
            chosen(text, prompt)


_PIECES = st.text("-0123456789: ", max_size=6) | st.integers(-99, 99) | st.sampled_from(["all", "last", "user", None])
_KEYS = st.sampled_from(["in", "index", "word", "token", "occurrence", "other"])


@given(st.recursive(_PIECES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner), max_leaves=4))
def test_anything_gives_positions_of_the_text_or_an_input_error(written):
    job = {"name": "a", "kind": "read", "model": "m", "lens": "logit", "items": {"bundled": "puns"}}
    try:
        (spec,) = read_specs(job | {"formats": {"f": {"template": "so 12"}}, "readout": {"positions": written}})
        prompter, item = Prompter(spec.formats["f"], tiny.tokenizer()), Item("0", {})
        prompt = prompter.prompt(item)
        spans = Regions(prompter, item, prompt, 0).resolve(spec.readout.positions)
    except (InputError, Unusable):
        return
    assert spans and all(0 <= low < high <= len(prompt.ids) for low, high in spans)
