import json

import pytest
import tiny
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from jsvc.lens.files.lens_file import read_lens, write_lens, write_matrices
from jsvc.schemas.errors import InputError

MATRICES = {layer: matrix.half().float() for layer, matrix in tiny.random_lens(layers=[2, 10]).items()}
REFERENCE = {"J": {layer: matrix.half() for layer, matrix in MATRICES.items()}, "n_prompts": 4, "d_model": tiny.WIDTH}
CONFIG = {
    "hf_model_name": "lab/base",
    "relative_end_transport_layer": -1,
    "num_prompts_trained_on": 4,
    "max_seq_len": 128,
    "skip_first_n_positions": 16,
    "lrp_mode": "rlens",
    "batch_dim": 16,
}
JPP_RECIPE = {"n_prompts": 4, "target": "last", "max_tokens": 128, "skip_first": 16}
R_PROVENANCE = {"model_id": "lab/base", "target_layer": 11, "t_max": 128, "skip_first": 4}

# What is stored, and the layout, model, method and recipe that it must give.
LAYOUTS = {
    "reference": (REFERENCE, ("reference", None, None, {"n_prompts": 4})),
    "r-lens": (
        REFERENCE | {"provenance": R_PROVENANCE | {"config_json": json.dumps({"estimator": "relp"})}},
        ("reference", "lab/base", "r", {"n_prompts": 4, "target": 11, "max_tokens": 128, "skip_first": 4}),
    ),
    "j++": ({"parameters": {"jacobians": MATRICES}, "config": CONFIG}, ("jpp", "lab/base", None, JPP_RECIPE)),
    "j++ with J": ({"J": MATRICES, "config": CONFIG}, ("reference", "lab/base", None, JPP_RECIPE)),
    "j++ from neuronpedia": (
        REFERENCE | {"provenance": {"method": "jpp", "source_config": CONFIG, "capture_point": "block_output"}},
        ("reference", "lab/base", "jpp", JPP_RECIPE),
    ),
    "checkpoint": (
        {"jacobian_sum": {layer: 4 * matrix for layer, matrix in MATRICES.items()}, "n_done": 4, "target_layer": 11},
        ("checkpoint", None, None, {"n_prompts": 4, "target": 11, "unfinished": True}),
    ),
}


def contents(lens):
    torch.testing.assert_close({layer: lens.matrix(layer) for layer in lens.matrices}, MATRICES, atol=0, rtol=0)
    return lens.layout, lens.model, lens.method, lens.recipe


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_matrices_and_loses_nothing_on_a_trip_through_ours(layout, tmp_path):
    stored, expected = LAYOUTS[layout]
    torch.save(stored, tmp_path / "lens.pt")
    lens = read_lens(tmp_path / "lens.pt")
    assert contents(lens) == expected
    for name, layout in (("ours.safetensors", "jsvc"), ("back.pt", "reference")):
        write_lens(tmp_path / name, lens, layout)
        lens = read_lens(tmp_path / name)
        assert contents(lens) == (layout, *expected[1:]) and len(lens.warnings) == ("jacobian_sum" in stored)
    back = torch.load(tmp_path / "back.pt", weights_only=True)
    assert (back["n_prompts"], back["d_model"], back["source_layers"], [*back["J"]]) == (4, 32, [2, 10], [2, 10])


def test_our_layout(tmp_path):
    write_matrices(tmp_path / "lens.safetensors", "J", MATRICES, model="m", method="j", recipe={"target": 11})
    with safe_open(tmp_path / "lens.safetensors", "pt") as file:
        assert set(file.keys()) == {"J.2", "J.10"}
        assert file.metadata() == {"format_version": "1", "model": "m", "method": "j", "recipe": '{"target": 11}'}


def test_a_real_checkpoint_is_near_its_finished_lens_and_does_not_pass_for_it(shared):
    lens, early = (read_lens(shared / "data/lens_stories15m" / name) for name in ("lens_1000.pt", "ckpt_100.pt"))
    assert (lens.width, lens.recipe["n_prompts"], lens.warnings) == (288, 1000, [])
    assert early.warnings == ["The lens is the checkpoint of an unfinished fit, after 100 prompts."]
    assert 0 < (early.matrix(3) - lens.matrix(3)).norm() / lens.matrix(3).norm() < 0.2


class Code:
    def __reduce__(self):
        return print, ("ran",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"J": {0: Code()}}, "needs code"),
        ({"weights": torch.eye(3)}, "no mapping 'J'"),
        ([torch.eye(3)], "no mapping 'J'"),
        ({"J": {}}, "no matrix"),
        ({"J": {"a": torch.eye(3)}}, "entry 'a'"),
        ({"J": {0: torch.eye(3).to_sparse()}}, "entry 0"),
        ({"J": {0: torch.ones(3, 4)}}, r"shape \[3, 4\]"),
        ({"J": {0: torch.eye(3), 1: torch.eye(4)}}, r"layer 1 has the shape \[4, 4\]"),
        ({"J": {0: torch.full((3, 3), 1e5).half()}}, "not finite"),
        ({"J": {0: torch.zeros(3, 3)}}, "all zeros"),
        ({"jacobian_sum": {0: torch.eye(3)}, "n_done": 0}, "no prompt yet"),
        ({"J": {0: torch.eye(3)}, "provenance": {"capture_point": "mlp_output"}}, "reads 'mlp_output'"),
        ({"J": {0: torch.eye(3)}, "provenance": {"stream_reduce": "mean"}}, "several residual streams"),
    ],
)
def test_what_is_no_lens_is_refused(content, message, tmp_path, capsys):
    torch.save(content, tmp_path / "lens.pt")
    with pytest.raises(InputError, match=message):
        read_lens(tmp_path / "lens.pt").matrix(0)
    assert "ran" not in capsys.readouterr().out


def test_a_cut_off_file_a_foreign_one_and_a_newer_format_are_refused(tmp_path):
    ours, theirs = tmp_path / "lens.safetensors", tiny.save_lens(tmp_path / "lens.pt", MATRICES)
    save_file({"J.0": torch.eye(2)}, ours, {"format_version": "2"})
    with pytest.raises(InputError, match="newer jsvc"):
        read_lens(ours)
    for path in (ours, theirs):
        for content in (path.read_bytes()[:-9], b"", b"version https://git-lfs.github.com/spec/v1\n"):
            path.write_bytes(content)
            with pytest.raises(InputError, match=f"{path.name}.*can't be read.*cut off"):
                read_lens(path)
