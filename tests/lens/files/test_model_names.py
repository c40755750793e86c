import itertools

import pytest

from jsvc.lens.files.model_names import compare_models
from jsvc.lens.files.published import PUBLISHED, lenses_for


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("gpt2-small", "openai-community/gpt2", "same"),
        ("qwen/qwen3-4b", "Qwen/Qwen3-4B", "same"),
        ("Qwen3-4B", "Qwen/Qwen3-4B", "same"),
        ("llama3.1-8b-it", "meta-llama/Meta-Llama-3.1-8B-Instruct", "same"),
        ("qwen3.5-9b-pt", "Qwen/Qwen3.5-9B-Base", "same"),
        ("/models/Qwen3-4B/", "Qwen/Qwen3-4B", "same"),
        ("C:\\models\\Qwen3-4B", "Qwen/Qwen3-4B", "same"),
        ("/cache/hub/models--Qwen--Qwen3-4B/snapshots/0a1b", "Qwen/Qwen3-4B", "same"),
        ("/runs/a/final", "/runs/a/final", "same"),
        ("google/gemma-2-2b", "google/gemma-2-2b-it", "related"),
        ("Qwen/Qwen3.5-9B-Base", "Qwen/Qwen3.5-9B", "related"),
        ("mlx-community/Qwen3.6-27B-4bit", "Qwen/Qwen3.6-27B", "related"),
        ("Qwen3-4B-MLX-8bit", "Qwen/Qwen3-4B", "related"),
        ("unsloth/Qwen3-4B", "Qwen/Qwen3-4B", "related"),
        ("/runs/a/final", "/runs/b/final", "unknown"),
        ("./checkpoint-500", "Qwen/Qwen3-4B", "unknown"),
        ("mlx-community/Qwen3.8-27B-4bit", "Qwen/Qwen3.6-27B", "other"),
        ("/cache/hub/models--Qwen--Qwen3-8B/snapshots/0a1b", "Qwen/Qwen3-4B", "other"),
        ("gpt2-medium", "gpt2", "other"),
        ("pythia-70m", "EleutherAI/pythia-70m-deduped", "other"),
        ("gemma-2-2b", "gemma-22b", "other"),
        ("Qwen3-1.4B", "Qwen3-14B", "other"),
        ("Qwen/Qwen3-4B-Instruct-2507", "Qwen/Qwen3-4B", "other"),
    ],
)
def test_two_names_compare_alike_in_either_order(one, other, expected):
    assert compare_models(one, other) == compare_models(other, one) == expected


def test_no_published_model_passes_for_another_and_only_twins_are_related():
    for one, other in itertools.permutations({lens.model for lens in PUBLISHED}, 2):
        twins = other in {lens.model for lens in lenses_for(one)}
        assert compare_models(one, other) == ("related" if twins else "other")
