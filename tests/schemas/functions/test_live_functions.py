"""A function object becomes source that gives the same results anywhere, or is refused."""

import importlib.util
import re
from functools import partial, wraps

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from own_code import write
from torch.nn import functional as F

from jsvc.schemas.errors import InputError
from jsvc.schemas.functions.live_functions import code_of
from jsvc.schemas.functions.source_reading import code_in_file

OFFSET = 0.1
x = object()  # A function's own `x` is another.


def shifted(x):
    return x + OFFSET


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_what_it_takes_from_outside_goes_with_it():
    vector, array, pattern = torch.randn(5), np.arange(5, dtype=np.float32), re.compile("a+", re.I)

    @torch.no_grad()
    def edit(x: torch.Tensor, by=vector[0]):
        return F.relu(shifted(x)) * vector + torch.from_numpy(array) * by + len(pattern.findall("Aa a"))

    given = torch.randn(5)
    assert torch.equal(code_of(edit).load()(given), edit(given))


def test_lambdas_on_one_line_loops_defaults_and_partials_are_told_apart():
    functions = [lambda x: x + 1, lambda x: x * 5, lambda x: (lambda y: y - x)(1), lambda x: 7]
    functions += [lambda x, n=n: x**n for n in (2, 3)]
    functions += [partial(functions[-1], n=n) for n in (4, 5)]
    assert [code_of(function).load()(2) for function in functions] == [3, 10, -1, 7, 4, 8, 16, 32]
    assert len({code_of(function).identity for function in functions}) == 8


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
        max_leaves=6,
    )
)
def test_a_value_is_written_exactly(value):
    assert repr(code_of(lambda: value).load()()) == repr(value)


def test_what_can_not_be_written_is_named():
    layer, large = torch.nn.Linear(2, 2), torch.zeros(300_000)
    with pytest.raises(InputError, match=r"'layer' is or holds a Linear.*file.py:name"):
        code_of(lambda h: layer(h))
    with pytest.raises(InputError, match="'large' holds 300,000 numbers"):
        code_of(lambda h: h + large)
    for other in ([torch.Tensor], large.untyped_storage()):
        with pytest.raises(InputError, match="can't be written as source"):
            code_of(lambda h, other=other: other)
    with pytest.raises(InputError, match="has no source"):
        code_of(eval("lambda h: h"))


def test_one_from_a_file_is_that_of_the_file_unless_either_has_changed(tmp_path):
    module = imported(path := write(tmp_path, "SCALE = 1 / 2\n\ndef f(x):\n    return SCALE * x\n"))
    assert code_of(module.f) == code_in_file(path, "f")
    module.SCALE = 3
    assert code_of(module.f) != code_in_file(path, "f") and code_of(module.f).load()(1) == 3
    write(tmp_path, "SCALE = 1 / 2\n\ndef f(x):\n    return SCALE + x + 1\n")
    with pytest.raises(InputError, match=r"'f'.*differs from what .*own.py' now holds"):
        code_of(module.f)


def plainly(function):
    def wrapper(x):
        return 2 * function(x)

    return wrapper


def scaled(by):
    def decorator(function):
        @wraps(function)
        def wrapper(x):
            return by * function(x)

        return wrapper

    return decorator


def test_each_wrapper_counts_once_with_the_arguments_that_it_had():
    by, device, dtype = 5, torch.device("cpu"), torch.float64

    @plainly
    def first(x):
        return x + 1

    @scaled(by)
    def second(x):
        return x + 1

    @torch.no_grad()
    def third(x):
        return torch.ones((), device=device, dtype=dtype).item() + x + torch.is_grad_enabled()

    by = 100
    assert [code_of(function).load()(1) for function in (first, second, scaled(3)(third))] == [4, 10, 6]
    with pytest.raises(InputError, match="is wrapped by a function of another module"):
        code_of(torch.no_grad()(third))
    first.k = 2
    with pytest.raises(InputError, match="has the attribute 'k'"):
        code_of(first)


def test_a_module_of_the_users_travels_from_anywhere_on_the_path_and_must_be_what_its_file_says(tmp_path, monkeypatch):
    write(tmp_path, "", "far_lab/__init__.py")
    path = write(tmp_path, "BY = 2\n\ndef times(x):\n    return BY * x", "far_lab/ops.py")
    monkeypatch.syspath_prepend(tmp_path)
    import far_lab.ops

    def function(x):
        return far_lab.ops.times(x)

    first = code_of(function)
    assert first.load()(3) == 6 and "far_lab/ops.py" in first.by_file_name()
    far_lab.ops.BY = 3
    with pytest.raises(InputError, match=r"far_lab.ops.BY is not what .* makes it.*importlib.reload\(far_lab.ops\)"):
        code_of(function)
    path.write_text("BY = 3\n\ndef times(x):\n    return BY + x  # Longer.")
    with pytest.raises(InputError, match=r"far_lab.ops.times is not what"):
        code_of(function)
    importlib.reload(far_lab.ops)
    assert code_of(function) != first and code_of(function).load()(4) == 7


def test_a_class_of_the_users_may_name_a_tensors_class(tmp_path, monkeypatch):
    write(tmp_path, "import torch\n\nclass Shift:\n    by: torch.Tensor = 2", "annotated.py")
    monkeypatch.syspath_prepend(tmp_path)
    import annotated

    assert code_of(lambda x: x + annotated.Shift.by).load()(1) == 3
