import pytest

from jsvc.lens.files.published import PUBLISHED, choose, recognise
from jsvc.schemas.errors import InputError
from jsvc.schemas.spec.model_spec import METHODS, parse_hub_source

STUDIED = [
    *(f"Qwen/Qwen{size}" for size in ("3-4B", "3-8B", "3-14B", "3.5-9B", "3.6-27B")),
    *(f"google/gemma-{size}" for size in ("2-2b", "3-12b-it", "3-27b-it", "4-31B-it")),
    "meta-llama/Llama-3.1-8B",
]


@pytest.mark.parametrize("model", STUDIED)
def test_each_model_of_the_studies_has_a_j_lens_of_its_own(model):
    assert choose(model, "j").model == model


def test_every_row_has_a_source_that_names_it_alone():
    for lens in PUBLISHED:
        assert lens.method in METHODS and parse_hub_source(lens.source)[1].endswith(".pt")
        assert recognise(lens.source.partition("@")[0] + "@other") is lens


def test_a_twins_lens_is_the_last_resort_and_another_sizes_is_none():
    assert choose("google/gemma-4-31B-it", "jpp").model == "google/gemma-4-31B"
    assert choose("gpt2", "j").model == "openai-community/gpt2"
    with pytest.raises(InputError, match=r"no published 'r' lens .* use published:j\."):
        choose("Qwen/Qwen3-8B", "r")
    with pytest.raises(InputError, match="jsvc lens list"):
        choose("Qwen/Qwen3-0.6B", "j")


def test_a_downloaded_file_is_known_by_its_name_only_where_that_has_the_model_in_it():
    assert recognise("/lenses/gemma-4-31B_jacobian_lens.pt").model == "google/gemma-4-31B"
    assert recognise("/lenses/lens.pt") is None
