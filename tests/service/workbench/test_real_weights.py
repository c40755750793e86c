"""SmolLM2's real weights: the notebook and the examples as they are, and users' own edits, vectors and states."""

import nbclient
import nbformat
import numpy as np
import pytest
import torch
from own_code import RESTATED, twins, write
from safetensors.torch import save_file
from studies import jsvc, plain_rows, save
from transformers import AutoModelForCausalLM

from jsvc.schemas.functions.function_spec import FunctionReader
from jsvc.schemas.loading.spec_files import read_written
from jsvc.service import Workbench, connect, load_activations, status

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The lens")]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMON = {
    "kind": "generate",
    "model": {"id": MODEL, "dtype": "float32"},
    "items": {"bundled": "two_hop_small", "id": "name", "limit": 12},
    "formats": {"raw": {"template": "{prompt}", "chat": False, "max_new_tokens": 6}},
}


@pytest.fixture(scope="module")
def bench():
    return Workbench(MODEL, trust_code=True)


def test_the_notebook_runs_and_finds_its_effect_and_the_examples_run_beside_it(bench, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example in ("notebook", "own-code", "judge"):
        assert jsvc("init", example).exit_code == 0
    notebook = nbformat.read("first-idea.ipynb", as_version=4)
    nbclient.execute(notebook, timeout=900)
    pages = [
        output["data"].get("text/html", "")
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        if "data" in output
    ]
    assert any("Italy 1<" in page for page in pages) and any("<b>French</b> -0.4" in page for page in pages)
    assert status("negate").contrasts[0].high < -2

    fit, own = read_written("spec.yaml", functions=FunctionReader(trusted=True)).jobs
    assert fit["layers"] == status("small-lens").spec["layers"]  # The notebook's fit stands in for this one.
    (record,) = bench.submit(own | {"lens": own["lens"] | {"source": "job:small-lens"}})
    assert record.contrasts[0].estimate < 0 and record.contrasts[1].n == 48
    bench.submit("1-answers.yaml")
    (judged,) = bench.submit("2-verdicts.yaml")
    assert judged.contrasts[0].n == 16 and not judged.result_warnings


def test_a_restated_ablation_gives_the_built_ins_rows_here_and_on_three_ranks(bench, shared, tmp_path):
    write(tmp_path, RESTATED)
    spec = COMMON | {"name": "own", "lens": {"source": str(shared / "data/smollm2_lens/lens.pt"), "centre": True}}
    spec["conditions"] = twins("own.py:project_out", "intermediate", "medium")
    bench.submit(path := save(tmp_path, spec), store=tmp_path / "alone")
    bench.submit(path, store=tmp_path / "both", limit=4)
    ranks = ["--set", "model.parallel=tensor", "--set", "model.devices=3"]  # Its three key heads can't be halved.
    assert jsvc("submit", path, "--store", tmp_path / "both", "--trust-code", *ranks).exit_code == 0

    columns = "condition, item, token_ids, fingerprint"
    assert plain_rows(tmp_path / "both", columns) == plain_rows(tmp_path / "alone", columns)
    sql = (
        "SELECT condition, (list(token_ids ORDER BY item), list(edit_share ORDER BY item)) FROM generations GROUP BY 1"
    )
    rows = dict(connect(tmp_path / "both").sql(sql).fetchall())
    assert rows["python"] == (rows["ablate"][0], pytest.approx(rows["ablate"][1], rel=1e-3))
    assert np.mean(rows["python_control"][1]) == pytest.approx(np.mean(rows["python"][1]), rel=0.15)


def test_an_saes_row_and_the_stored_states_equal_plain_hooks(bench, tmp_path):
    decoder = torch.randn(4096, 576, generator=torch.Generator().manual_seed(0))
    save_file({"W_dec": decoder, "W_enc": decoder.T.contiguous()}, path := tmp_path / "sae.safetensors")
    steer = {"edit": "steer", "vectors": {"path": path, "key": "W_dec", "row": 1234}, "layers": 15}
    spec = COMMON | {"name": "sae", "conditions": {"steered": steer | {"scale": "raw", "strength": 3.0}}}
    bench.submit(spec | {"activations": {"layers": [14, 15, 29]}}, store=tmp_path, limit=3)

    model, states = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False), {}
    model.model.layers[15].register_forward_hook(lambda _, __, output: output + 3 * decoder[1234])
    for layer in (14, 15, 29):
        model.model.layers[layer].register_forward_hook(lambda _, __, out, n=layer: states.update({n: out[0]}))
    for item, prompt, new in plain_rows(tmp_path, "item, prompt_ids, token_ids"):
        assert model(torch.tensor([prompt + new[:-1]])).logits[0, len(prompt) - 1 :].argmax(1).tolist() == new
        for layer, expected in states.items():
            found = torch.from_numpy(load_activations("sae", tmp_path, item=item, layer=layer).states)
            assert ((found - expected).norm(dim=1) / expected.norm(dim=1)).max() < 1e-4
