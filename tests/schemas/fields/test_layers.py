import pytest
from hypothesis import given
from hypothesis import strategies as st

from jsvc.schemas.errors import InputError
from jsvc.schemas.fields.layers import describe_layers, resolve_layers


def resolve(layers, depth, available=None):
    return resolve_layers(layers, depth, available or range(depth), "the lens")


@pytest.mark.parametrize(
    ("layers", "depth", "expected"),
    [
        ("medium", 36, "19-28"),
        ("medium", 30, "16-23"),
        ("medium", 26, "14-20"),
        ("light", 26, "16-18"),  # 15.5 rounds up.
        ("heavy", 26, "11-22"),  # 10.5 rounds up, though Python's own rounding goes to the even number.
        ("workspace", 64, "24-58"),
        ("54%-79%", 36, "19-28"),
        ("19-28", 36, "19-28"),
        ([21, 19], 36, "19, 21"),
        (7, 36, "7"),
    ],
)
def test_layers_resolve_as_the_methods_say(layers, depth, expected):
    assert describe_layers(resolve(layers, depth)) == expected


def test_all_and_late_stop_at_the_lens_but_any_other_missing_layer_is_an_error():
    assert resolve("all", 30, range(11, 29)) == tuple(range(11, 29))
    assert resolve("late", 30, range(11, 29)) == tuple(range(22, 29))
    with pytest.raises(InputError, match="'heavy' needs layer 12-15, 24-26, but the lens has 16-23"):
        resolve("heavy", 30, range(16, 24))
    with pytest.raises(InputError, match="'late' needs layer 22-29"):
        resolve("late", 30, range(5))


@pytest.mark.parametrize("layers", ["28-19", "79%-54%", "0%-101%", "middle", [], [-1], [1.5], True, "30", None])
def test_what_names_no_layers_of_the_model_is_refused(layers):
    with pytest.raises(InputError):
        resolve(layers, 30)


@given(st.text("0123456789%-. ", max_size=9), st.integers(1, 99))
def test_any_text_gives_layers_of_the_model_or_an_input_error(text, depth):
    try:
        layers = resolve(text, depth)
    except InputError as error:
        assert repr(text) in str(error)
    else:
        assert layers and set(layers) <= set(range(depth))
