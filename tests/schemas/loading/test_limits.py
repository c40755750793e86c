import pytest

from jsvc.schemas.errors import InputError
from jsvc.schemas.loading.spec_files import read_specs


def bomb(shape):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {shape([f'*a{n}'] * 9)}\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("spec.yaml", bomb(lambda aliases: f"[{', '.join(aliases)}]"), "more than 100,000 values"),
        ("spec.yaml", bomb(lambda aliases: f"{{<<: [{', '.join(aliases)}]}}"), "more than 100,000 values"),
        ("spec.yaml", "a: &a [*a]", "contains itself"),
        ("spec.yaml", "a: " + "[" * 40 + "]" * 40, "more than 32 levels"),
        ("spec.yaml", "a: " + "[" * 5000 + "]" * 5000, "more than 32 levels"),
        ("spec.json", '{"a": ' + "[" * 40 + "]" * 40 + "}", "more than 32 levels"),
        ("spec.json", "[" * 100_000, "nested too deeply"),
        ("spec.yaml", "# " + "x" * 250_000, "limit for a spec is 250,000"),
    ],
    ids=range(8),
)
def test_a_spec_past_a_limit_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_specs(tmp_path / name)
