"""Files of vectors, as other tools write them."""

import tracemalloc
from types import SimpleNamespace

import gguf
import numpy as np
import psutil
import pytest
import torch
from hub_server import serving
from safetensors.torch import save_file

from jsvc.jobs.resources.planned_vectors import PlannedVectors
from jsvc.prompts.items import Item
from jsvc.schemas.errors import InputError, Unusable
from jsvc.schemas.fields.vector_sources import VectorFile

DEPTH, WIDTH = 4, 6
V = torch.randn(9, WIDTH, generator=torch.Generator().manual_seed(0)).bfloat16().float()
EVERY = range(DEPTH)


def control_vector(path, tensors):
    writer = gguf.GGUFWriter(path, "controlvector")
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor.numpy())
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()


def into(save):
    def write(path, content):
        with path.open("wb") as file:
            save(file, content)

    return write


WRITERS = {
    "safetensors": lambda path, named: save_file({name: v.clone().contiguous() for name, v in named.items()}, path),
    "npz": into(lambda file, named: np.savez(file, **named)),
    "compressed": into(lambda file, named: np.savez_compressed(file, **named)),
    "npy": into(np.save),
    "pt": lambda path, content: torch.save(content, path),
    "old": lambda path, content: torch.save(content, path, _use_new_zipfile_serialization=False),
    "gguf": control_vector,
    "bytes": lambda path, content: path.write_bytes(content),
}


def planned(path, width=WIDTH, **fields):
    return PlannedVectors(VectorFile(path=str(path), **fields), SimpleNamespace(width=width, depth=DEPTH))


def read(tmp_path, kind, content, raw=False, **fields):
    WRITERS[kind](tmp_path / "file", content)
    vectors = planned(tmp_path / "file", **fields)
    by_layer = vectors.for_item(Item("i", {"n": 7, "text": "x"}), vectors.layers, raw)[1]
    return {layer: vector.tolist() for layer, vector in by_layer.items()}


def rows(numbers):
    return {layer: V[row].tolist() for layer, row in numbers.items()}


@pytest.mark.parametrize(
    "kind, content, fields, expected",
    [
        ("npy", V[1].double().numpy(), {}, dict.fromkeys(EVERY, 1)),
        ("npy", V[:4].numpy().astype(">f4"), {}, {n: n for n in EVERY}),
        ("npy", np.asfortranarray(V.numpy()), {"row": 8}, dict.fromkeys(EVERY, 8)),
        ("npy", V[1].bfloat16().view(torch.int16).numpy().view("V2"), {}, dict.fromkeys(EVERY, 1)),
        ("npy", V[:4].numpy(), {"row": 2}, dict.fromkeys(EVERY, 2)),
        ("npy", V[:8].view(4, 2, WIDTH).numpy(), {"row": 1}, {n: 2 * n + 1 for n in EVERY}),
        ("pt", torch.nn.Parameter(V[2:3, None]), {}, dict.fromkeys(EVERY, 2)),
        ("pt", V[:1], {"row": 0}, dict.fromkeys(EVERY, 0)),
        ("pt", {1: V[5], 3: V[6][None]}, {}, {1: 5, 3: 6}),
        ("pt", V.to_sparse(), {"row": 2}, dict.fromkeys(EVERY, 2)),
        ("pt", list(V[:4]), {}, {n: n for n in EVERY}),
        ("pt", {"name": "joy", "by": {2: V[0]}, "mean": V[1]}, {"key": "by"}, {2: 0}),
        (
            "old",
            {"decoder.weight": V.T, "bias": V[0]},
            {"key": "decoder.weight", "row": 3, "transpose": True},
            dict.fromkeys(EVERY, 3),
        ),
        ("safetensors", {"W_dec": V.bfloat16(), "W_enc": V.T}, {"key": "W_dec", "row": "{n}"}, dict.fromkeys(EVERY, 7)),
        ("safetensors", {"blocks.0.hook_resid_post": V[1], "blocks.2.hook_resid_post": V[2]}, {}, {0: 1, 2: 2}),
        ("safetensors", {"layer_2": V[1], "layer_3": V[2]}, {"key": "layer_3"}, dict.fromkeys(EVERY, 2)),
        ("npz", {"arr_0": V[3]}, {}, dict.fromkeys(EVERY, 3)),
        ("npz", {"W_dec": V, "note": "text"}, {"row": 4}, dict.fromkeys(EVERY, 4)),
        ("compressed", {"1": V, "2": V.flip(0)}, {"row": 0}, {1: 0, 2: 8}),
        ("gguf", {"direction.1": V[1], "direction.3": V[2]}, {}, {1: 1, 3: 2}),
    ],
)
def test_each_layer_gets_its_vector(tmp_path, kind, content, fields, expected):
    assert read(tmp_path, kind, content, **fields) == rows(expected)


@pytest.mark.parametrize(
    "kind, content, fields, said",
    [
        ("pt", V[0, :5], {}, r"width 5 \(the shape is \[5\]\), but the model has width 6"),
        ("pt", V.T, {"row": 1}, "width 9.*width 6. If they are its columns, add 'transpose: true'"),
        ("pt", V, {}, r"\[9, 6\] is ambiguous.*model's 4 layers \[4, 6\]. Take one with 'row'"),
        ("pt", V[:5], {}, "hidden_states, save them without the first"),
        ("pt", list(V[:3]), {}, r"\[3, 6\] is ambiguous"),
        ("pt", {1: V[:4]}, {}, r"\[4, 6\] is ambiguous"),
        ("pt", V, {"row": 9}, "no row 9: it has 9 rows"),
        ("pt", V, {"row": "{text}"}, "the row of item 'i' is 'x'"),
        ("pt", V[0], {"row": 0}, "one vector, which has no rows"),
        ("pt", V[0], {"key": "v"}, "drop 'key'"),
        ("pt", {4: V[0]}, {}, "layer 4, but the model has layers 0-3"),
        ("pt", V[0] / 0, {}, "not finite"),
        ("pt", V[0] * 0, {}, "all zeros at layer 0"),
        ("pt", {"name": "joy"}, {}, "holds no array"),
        ("pt", SimpleNamespace(v=V[0]), {}, "needs code to load"),
        ("npy", np.array({1: 2}), {}, "needs code to load"),
        ("npz", {"pc1": V[0], "pc2": V[1]}, {}, r"not one for each layer: pc1 \[6\], pc2 \[6\]. Give a 'key'"),
        ("npz", {"blocks.1.hook_resid_pre": V[0], "blocks.2.hook_resid_pre": V[1]}, {}, "Give a 'key'"),
        ("npz", {"hidden_states.1": V[0], "hidden_states.2": V[1]}, {}, "Give a 'key'"),
        ("npz", {"features.1": V[0], "features.2": V[1]}, {}, "Give a 'key'"),
        ("npz", {"blocks.1.hook_resid_pre": V[0]}, {}, "not clear which block's output"),
        ("pt", {-2: V[0]}, {}, "not clear which block's output"),
        ("pt", [None, V[0]], {}, "not tensors of one shape"),
        ("safetensors", {"W_dec": V}, {"key": "w_dec"}, "Did you mean 'W_dec'"),
        ("bytes", b"", {}, "cut off"),
        ("bytes", b"version https://git-lfs.github.com/spec/v1", {}, "Git LFS pointer"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, kind, content, fields, said):
    with pytest.raises(InputError, match=f"vectors: '.*file': .*{said}"):
        read(tmp_path, kind, content, **fields)


@pytest.mark.parametrize("kind", ["safetensors", "npz", "compressed", "npy", "pt", "gguf"])
def test_a_file_that_is_cut_off_is_refused(tmp_path, kind):
    WRITERS[kind](tmp_path / "whole", V.numpy() if kind == "npy" else {"W": V})
    with pytest.raises(InputError, match="cut off"):
        read(tmp_path, "bytes", (tmp_path / "whole").read_bytes()[:-40], row=8)


def test_zeros_are_added_as_stored_and_an_items_dead_feature_drops_it(tmp_path):
    assert read(tmp_path, "pt", {0: V[0] * 0, 1: V[1]}, raw=True)[0] == [0] * WIDTH
    with pytest.raises(Unusable, match="row 7 is all zeros"):
        read(tmp_path, "pt", V * 0, row="{n}")


@pytest.mark.parametrize("kind", ["safetensors", "npz", "npy", "pt"])
def test_one_row_is_read_without_the_rest(tmp_path, kind):
    large = torch.ones(16_384, 1024)
    WRITERS[kind](tmp_path / "file", large if kind == "npy" else {"W_dec": large})
    before = psutil.Process().memory_info().rss
    tracemalloc.start()
    vectors = planned(tmp_path / "file", 1024, row=9000)
    assert vectors.for_item(Item("i", {}), [1], False)[1][1].sum() == 1024
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(peak, psutil.Process().memory_info().rss - before) < large.nbytes / 4


def test_a_file_on_the_hub(tmp_path, monkeypatch):
    WRITERS["npz"](tmp_path / "file", {"W_dec": V})
    with serving(tmp_path / "home", monkeypatch) as hub:
        hub.push("lab/saes", {"layer_2/params.npz": (tmp_path / "file").read_bytes()})
        vectors = planned("hf://lab/saes/layer_2/params.npz", row=3)
    assert vectors.for_item(Item("i", {}), [2], False)[1][2].tolist() == V[3].tolist()
