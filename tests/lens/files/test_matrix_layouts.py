"""Lens files as other tools write them, and as people save and damage them."""

import json
import pickle

import numpy as np
import pytest
import tiny
import torch
from safetensors.torch import save_file

from jsvc.lens.files.lens_file import read_lens, write_lens, write_matrices
from jsvc.schemas.errors import InputError

# Sixteenths are exact in every precision. No matrix is symmetric, and as text "10" sorts before "2".
MATRICES = {layer: (matrix * 16).round() / 16 for layer, matrix in tiny.random_lens(layers=[2, 10]).items()}
STACK, EYE = torch.stack([MATRICES[10], MATRICES[2]]), np.eye(tiny.WIDTH, dtype="f4")
SIZES = {"source_layers": [2, 10], "d_model": tiny.WIDTH}
TRANSFORMER_LENS = {
    "model_name": "base",
    "estimator": "jacobian_lens",
    "processing": {"compatibility_mode": False, "weight_basis": "raw_huggingface"},
    "hook_convention": "blocks.{layer}.hook_out",
    "target_layer": 11,
    "max_seq_len": 128,
    "skip_first_positions": 16,
}


def keyed(pattern, change=lambda matrix: matrix):
    return {pattern.format(layer): change(matrix) for layer, matrix in MATRICES.items()}


def summed(pattern):
    return keyed(pattern, lambda matrix: 4 * matrix)


def save(folder, files):
    """Each file by its ending. A pair is a safetensors file's tensors and metadata. Returns the first."""
    for name, content in files.items():
        path = folder / name
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif path.suffix == ".json":
            path.write_text(json.dumps(content))
        elif path.suffix == ".npz":
            np.savez(path, **{key: v.numpy() if torch.is_tensor(v) else v for key, v in content.items()})
        elif path.suffix == ".safetensors":
            tensors, metadata = content if isinstance(content, tuple) else (content, None)
            save_file(tensors, path, metadata)
        else:
            torch.save(content, path)
    return folder / next(iter(files))


def exact(path):
    lens = read_lens(path)
    torch.testing.assert_close({layer: lens.matrix(layer) for layer in lens.matrices}, MATRICES, atol=0, rtol=0)
    assert all(lens.matrix(layer).is_contiguous() for layer in MATRICES)  # Their bytes are hashed.
    return lens


UNFINISHED = {"n_prompts": 4, "unfinished": True}
# The files, and the model, the method and the recipe that they must give.
TOOLS = {
    "TransformerLens": (
        {"lens.pt": {"J": MATRICES, "n_prompts": 4, **SIZES, "metadata": TRANSFORMER_LENS}},
        ("base", "j", {"n_prompts": 4, "target": 11, "max_tokens": 128, "skip_first": 16}),
    ),
    "a checkpoint that TransformerLens reads": (
        {"lens.pt": {"jacobian_sum": summed("{}"), "n_prompts": 4, "model_name": "base"}},
        ("base", None, UNFINISHED),
    ),
    "vllm-lens": ({"lens.pt": {"J": MATRICES, **SIZES}}, (None, None, {})),
    "vllm-lens with provenance": (
        {"lens.pt": {"J": MATRICES, **SIZES, "provenance": {"model": "lab/base", "rules": "lrp", "n_prompts": 4}}},
        ("lab/base", "r", {"n_prompts": 4}),
    ),
    "vllm-lens's J++": (
        {"lens.pt": {"J": MATRICES, "expert_weights": {2: torch.ones(8)}, "provenance": {"jpp": {"k": 10}}}},
        (None, "jpp", {}),
    ),
    "jlens-qwen36": (
        {
            "q3.6.npz": keyed("J_{}", torch.Tensor.half) | {"n_prompts": 4, "d_model": tiny.WIDTH},
            "q3.6.json": SIZES,
            "q3.6.provenance.json": {"model_id": "mlx-community/base-4bit"},
        },
        ("mlx-community/base-4bit", None, {"n_prompts": 4}),
    ),
    "jlens-mlx": (
        {
            "lens.safetensors": keyed("{}"),
            "lens.sidecar.json": SIZES | {"hf_model_name": "lab/base", "apply": "unembed(residual @ J[l].T)"},
        },
        ("lab/base", None, {}),
    ),
    "jlens-mlx's checkpoint": (
        {"jsum.safetensors": summed("{}"), "ckpt.json": {"n_done": 4, "next_idx": 5, "layers": [2, 10], "target": 11}},
        (None, None, UNFINISHED | {"target": 11}),
    ),
    "openjspace": (
        {"lens.safetensors": keyed("J_{}"), "metadata.json": {"model_id": "lab/base", "number_of_prompts": 4}},
        ("lab/base", None, {"n_prompts": 4}),
    ),
    "openjspace's checkpoint": (
        {"fit.safetensors": summed("J_{}"), "fit.json": {"n_done": 4, "next_idx": 4}},
        (None, None, UNFINISHED),
    ),
    "sums by name": ({"lens.npz": summed("J_sum_{}") | {"n_done": 4}}, (None, None, UNFINISHED)),
    "a stack in npz": ({"lens.npz": {"J": STACK, "source_layers": [10, 2]}}, (None, None, {})),
    "a stack in safetensors": ({"lens.safetensors": ({"J": STACK}, {"layers": "[10, 2]"})}, (None, None, {})),
    "a list": ({"lens.pt": {"jacobians": list(STACK), "source_layers": torch.tensor([10, 2])}}, (None, None, {})),
    "a bare mapping": ({"lens.pt": MATRICES}, (None, None, {})),
    "a spec of the same name": ({"a.npz": keyed("J_{}"), "a.json": {"model": "m", "items": "i"}}, (None, None, {})),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tools_file_gives_the_saved_matrices_and_keeps_its_facts_when_converted(tool, tmp_path):
    files, expected = TOOLS[tool]
    lens = exact(save(tmp_path, files))
    assert (lens.model, lens.method, lens.recipe) == expected and len(lens.warnings) == ("unfinished" in lens.recipe)
    for name, layout in (("out.safetensors", "jsvc"), ("out.pt", "reference")):
        write_lens(tmp_path / name, lens, layout)
        back = exact(tmp_path / name)
        assert (back.model, back.method, {"n_prompts": 0} | back.recipe) == (
            *expected[:2],
            {"n_prompts": 0} | expected[2],
        )


@pytest.mark.parametrize("pattern", ["{}", "{:03}", "J_{}", "J.{}", "J{}", "layer_{}", "jacobians.{}"])
@pytest.mark.parametrize("name", ["lens.npz", "lens.safetensors", "lens.pt"])
def test_layers_may_be_keyed_in_any_usual_way_and_the_ending_does_not_matter(pattern, name, tmp_path):
    path = save(tmp_path, {name: keyed(pattern)})
    for ending in (".npz", ".safetensors", ".pt", ".bin", ""):
        path = path.rename(path.with_suffix(ending))
        assert exact(path).warnings == []


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "change",
    [
        lambda matrix: matrix.half().numpy(),
        lambda matrix: matrix.double().numpy(),
        lambda matrix: matrix.bfloat16().view(torch.int16).numpy().view("V2"),
        lambda matrix: matrix.numpy().astype(">f4"),
        lambda matrix: np.asfortranarray(matrix.numpy()),
    ],
)
def test_an_npz_may_have_any_precision_and_order(write, change, tmp_path):
    write(tmp_path / "lens.npz", **keyed("J_{}", change))
    exact(tmp_path / "lens.npz")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_so_may_safetensors_and_torchs_older_format(dtype, tmp_path):
    matrices = keyed("{}", lambda matrix: matrix.to(dtype))
    exact(save(tmp_path, {"lens.safetensors": matrices}))
    torch.save({"J": matrices}, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    exact(tmp_path / "old.pt")


@pytest.mark.parametrize("key", ["model", "model_name", "model_id", "hf_model_name", "base_model"])
def test_a_models_name_is_found_under_any_key_in_any_place(key, tmp_path):
    said = {key: "lab/base"}
    text = json.dumps(said)
    sections = [{section: text} for section in ("metadata", "provenance", "config", "__meta__", "metadata_json")]
    as_bytes = {"__meta__": torch.tensor(list(text.encode()), dtype=torch.uint8)}
    nested = [{"metadata": said}, {"provenance": said}, {"metadata": {"provenance": said}}, {key: {"id": "lab/base"}}]
    places = [
        *({"a.pt": {"J": MATRICES} | place} for place in (said, *sections, *nested)),
        *({"a.npz": keyed("J_{}") | place} for place in (said, *sections, as_bytes, {key: b"lab/base"})),
        *({"a.safetensors": (keyed(layer), place)} for place in (said, *sections) for layer in ("{}", "J.{}")),
        {"a.safetensors": keyed("{}") | as_bytes},
        {"b.npz": keyed("J_{}"), "b.json": said},
    ]
    for files in places:
        lens = exact(save(tmp_path, files))
        assert (lens.models, lens.warnings) == (["lab/base"], [])


def test_names_that_disagree_are_all_kept_and_two_spellings_of_one_are_not(tmp_path):
    def named(other):
        return exact(save(tmp_path, {"a.pt": {"J": MATRICES, "provenance": {"model_id": "lab/a"}, "metadata": other}}))

    assert named({"model": "lab/b"}).warnings == ["The lens's file names more than one model: ['lab/a', 'lab/b']."]
    for harmless in ({"model_name": "A"}, {"model": None}, {"model": ""}, {"base_model": "lab/parent"}):
        assert named(harmless).models == ["lab/a"]


def test_our_own_file_takes_nothing_from_another_lenss_sidecar(tmp_path):
    save(tmp_path, {"lens.json": {"model": "lab/other", "n_done": 4, "next_idx": 4}})
    write_matrices(tmp_path / "lens.safetensors", "J", MATRICES, model="lab/base", method="j", recipe={})
    assert exact(tmp_path / "lens.safetensors").models == ["lab/base"]


def test_arrays_that_are_not_used_are_named(tmp_path):
    stray = {"bias_2": EYE[0], "J_final": EYE, "seed": 3, "seconds": 1.5, "note": "text", "source_layers": [2, 10]}
    assert exact(save(tmp_path, {"lens.npz": keyed("J_{}") | stray})).warnings == [
        "The lens's file also holds ['bias_2', 'J_final'], which jsvc does not use."
    ]


def test_a_torch_file_goes_by_its_keys_as_the_reference_code_does_and_says_if_its_list_differs(tmp_path):
    (warning,) = exact(save(tmp_path, {"lens.pt": {"J": MATRICES, "source_layers": [3, 11]}})).warnings
    assert "layers [2, 10], but lists the layers [3, 11]" in warning


class Code:
    def __reduce__(self):
        return print, ("ran",)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.npz": {"J_0": EYE, "metadata": {"model": Code()}}}, "'metadata' is a pickled object"),
        ({"a.npz": {"J": {0: EYE}}}, "'J' is a pickled object"),
        ({"a.pkl": pickle.dumps({"J": Code()})}, "needs code"),
        ({"a.npz": b"version https://git-lfs.github.com/spec/v1\n"}, "Git LFS pointer.*git lfs pull"),
        ({"a.npz": b"<!DOCTYPE html><html>"}, "a web page"),
        ({"a.npy": b"\x93NUMPY\x01\x00"}, "no layer numbers"),
        ({"a.npz": {"arr_0": EYE}}, r"Its entries are \['arr_0'\]"),
        ({"a.npz": {"J_1": EYE, "J_01": EYE}}, "layer 1 twice, as 'J_1' and 'J_01'"),
        ({"a.pt": {"J": {1: STACK[0], "1": STACK[1]}}}, "layer 1 twice"),
        ({"a.safetensors": ({"J.1": STACK[0] + 0, "J.01": STACK[1] + 0}, {"recipe": "{}"})}, "layer 1 twice"),
        ({"a.npz": {"J_0": EYE, "J_sum_1": EYE}}, "in several ways"),
        ({"a.npz": {"J_0": EYE[:3]}}, r"shape \[3, 32\]"),
        ({"a.npz": {"J_0": EYE, "J_1": EYE[:3, :3]}}, r"layer 1 has the shape \[3, 3\]"),
        ({"a.npz": {"J_0": EYE.astype("u2")}}, "but uint16"),
        ({"a.npz": {"J_0": EYE[None]}}, r"shape \[1, 32, 32\]"),
        ({"a.npz": {"J_0": EYE * np.nan}}, "not finite"),
        ({"a.npz": {"J_0": EYE.astype("f8") * 1e300}}, "not finite"),
        ({"a.npz": {"J": STACK}}, "stack of 2 matrices, and it lists 0 layers"),
        ({"a.npz": {"J": STACK, "layers": [1, 2, 3]}}, "lists 3 layers"),
        ({"a.npz": {"J": STACK, "layers": [1, 1]}}, "layer 1 twice"),
        ({"a.npz": {"J": STACK, "layers": [-1, 1]}}, "entry -1"),
        ({"a.npz": {"J_0": EYE, "J_1": EYE, "source_layers": [2, 10]}}, r"\[0, 1\], but lists the layers \[2, 10\]"),
        ({"a.npz": {"J_0": EYE}, "a.json": b'{"model": "la'}, "'a.json', which describes it, can't be read"),
        ({"jsum.safetensors": keyed("{}")}, "running sums.*ckpt.json"),
        ({"a.npz": {"J_0": EYE, "transposed": True}}, "transposed"),
        ({"a.safetensors": (keyed("{}"), {"transposed": "True"})}, "transposed"),
        ({"a.npz": {"J_0": EYE}, "a.json": {"apply": "unembed(residual @ J[l])"}}, "transposed"),
        ({"a.npz": {"J_0": EYE}, "a.json": {"residual_location": "block_input"}}, "reads 'block_input'"),
        ({"a.pt": {"J": MATRICES, "metadata": {"hook_convention": "blocks.{layer}.hook_in"}}}, "hook_in"),
        ({"a.pt": {"J": MATRICES, "metadata": {"processing": {"compatibility_mode": True}}}}, "folded or centred"),
    ],
)
def test_a_file_that_would_give_wrong_numbers_is_refused_with_its_cause(files, message, tmp_path, capsys):
    with pytest.raises(InputError, match=message):
        read_lens(save(tmp_path, files)).matrix(0)
    assert "ran" not in capsys.readouterr().out


@pytest.mark.parametrize("name", ["lens.npz", "lens.safetensors", "lens.pt"])
def test_a_file_cut_short_anywhere_is_refused(name, tmp_path):
    path = save(tmp_path, {name: keyed("J_{}")})
    whole = path.read_bytes()
    for length in (*range(12), *range(12, len(whole), 397), len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut off"):
            read_lens(path)
