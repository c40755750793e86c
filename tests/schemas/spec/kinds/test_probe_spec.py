import pytest

from jsvc.schemas.errors import InputError
from jsvc.schemas.loading.spec_files import read_specs


def test_a_probes_format_may_shape_the_prompt_but_not_the_decoding():
    job = {"name": "p", "kind": "probe", "model": "owner/model", "items": "items.csv", "label": "class"}
    form = {"template": "{text}", "system": "Be brief.", "prefill": "So", "thinking": True}
    assert read_specs(job | {"formats": {"chat": form}})[0].formats["chat"].thinking
    with pytest.raises(InputError, match=r"formats\.chat: 'max_new_tokens' has no use in a probe"):
        read_specs(job | {"formats": {"chat": form | {"stop": "x", "max_new_tokens": 3}}})
