"""Vectors in and states out, against plain hooks in transformers."""

import shutil

import numpy as np
import pytest
import tiny
import torch
from experiments import ITEMS
from safetensors.torch import save_file
from studies import jsvc, save
from transformers import AutoModelForCausalLM

from jsvc.schemas.loading.spec_files import read_written
from jsvc.service import InputError, export_probe, load_activations, register, validate

FORMATS = {"raw": {"template": "{prompt}", "chat": False, "max_new_tokens": 4}}
SAE = torch.randn(100, tiny.WIDTH, generator=torch.Generator().manual_seed(1))
ROWS = [item | {"feature": 7 * n} for n, item in enumerate(ITEMS[:3])]


def steered(lab, row="{feature}", **fields):
    save_file({"W_dec": SAE, "W_enc": SAE.T.contiguous(), "b_dec": SAE[0].clone()}, lab.folder / "sae.safetensors")
    vectors = {"path": str(lab.folder / "sae.safetensors"), "key": "W_dec", "row": row}
    steer = {"edit": "steer", "vectors": vectors, "strength": 1.5, "scale": "raw", "layers": [1, 3]}
    return {"lens": None, "conditions": {"clean": {}, "steered": steer}} | fields


@torch.no_grad()
def plain_states(model, ids, added):
    states = {}

    def hook(layer, output):
        states[layer] = output + added * (layer in (1, 3))
        return states[layer]

    blocks = enumerate(model.model.layers)
    hooks = [block.register_forward_hook(lambda _, __, out, n=n: hook(n, out)) for n, block in blocks]
    logits = model(torch.tensor([ids])).logits[0, :, : tiny.VOCABULARY]
    for handle in hooks:
        handle.remove()
    return states, logits


def test_an_saes_rows_steer_and_the_stored_states_are_those_of_plain_hooks(lab):
    activations = {"layers": [0, 3, 5], "positions": "2:"}
    lab.run("generate", ROWS, **steered(lab, formats=FORMATS, activations=activations))
    model = AutoModelForCausalLM.from_pretrained(lab.model)
    for item, condition, prompt, new in lab.rows("SELECT item, condition, prompt_ids, token_ids FROM generations"):
        added = 1.5 * SAE[7 * int(item[1])] * (condition == "steered")
        expected, logits = plain_states(model, prompt + new[:-1], added)
        assert logits[len(prompt) - 1 :].argmax(1).tolist() == new
        for layer in activations["layers"]:
            states, rows = load_activations("job", lab.store, item=item, condition=condition, layer=layer)
            assert rows["position"].to_pylist() == list(range(2, len(prompt + new) - 1))
            np.testing.assert_allclose(states, expected[layer][0, 2:], rtol=1e-4, atol=1e-4)


def test_the_size_is_told_beforehand_and_too_much_is_refused(lab):
    spec = lab.spec("read", ROWS, **steered(lab, activations={"layers": "2-3", "positions": "last"}))
    assert validate(spec, lab.store)[0]["activations"] == {"states": 12, "bytes": 12 * 4 * tiny.WIDTH}
    for command in (["validate"], ["submit", "--dry-run"], ["submit"]):
        assert "at most 12 states" in jsvc(*command, save(lab.folder, spec), "--store", lab.store).output
    assert load_activations("job", lab.store).states.shape == (12, tiny.WIDTH)
    assert jsvc("report", "job", "--store", lab.store).exit_code == 0
    with pytest.raises(InputError, match=r"could store 12 states.*'max_gb'"):
        validate(spec, lab.store, changes={"activations.max_gb": 1e-7})


@pytest.mark.parametrize(
    "kind, more", [("read", {}), ("read", {"readout": {"top": 1}, "lens": "logit"}), ("score", {})]
)
def test_whichever_file_a_killed_job_lacks_each_state_is_stored_once(lab, units, kind, more):
    fields = steered(lab, activations={"layers": 3, "positions": "last"}, unit_size=2, **more)
    lab.run(kind, ROWS, **fields)
    assert sum(len(unit.trials) for unit in units) == (6 if (kind, more) == ("read", {}) else 12)  # One pass, or two.
    whole = load_activations("job", lab.store)
    for table in ("activations", "scores" if kind == "score" else "readouts"):
        min((lab.store / table).rglob("*.parquet")).unlink()
        lab.run(kind, ROWS, **fields | {"unit_size": 1})
        again = load_activations("job", lab.store)
        assert again.rows == whole.rows and np.allclose(again.states, whole.states, atol=1e-4)
    with pytest.raises(InputError, match=r"activations.layers changed from '3' to '4'"):
        lab.run(kind, ROWS, **fields | {"activations": {"layers": 4, "positions": "last"}})


def test_activations_are_added_to_a_finished_job_without_writing_again(lab, units):
    lab.run("generate", ROWS, formats=FORMATS)
    with pytest.raises(InputError, match="has no activations at all"):
        load_activations("job", lab.store)
    units.clear()
    lab.run("generate", ROWS, formats=FORMATS, activations={"layers": 2, "positions": "generated"})
    assert all(trial.readout for unit in units for trial in unit.trials)
    assert len(load_activations("job", lab.store, layer=np.array([2])).states) == 3 * 3
    with pytest.raises(InputError, match="has the layer '3'"):
        load_activations("job", lab.store, layer=[2, 3])


def test_an_item_that_lacks_their_positions_stays_in_the_experiment(lab):
    record = lab.run("score", ROWS, activations={"layers": 2, "positions": {"word": "so"}})
    assert record.cells[0].trials == 3 and "1 items lack the positions of 'activations'" in "".join(record.warnings)
    assert load_activations("job", lab.store).rows["item"].to_pylist() == ["i1", "i2"]


@pytest.mark.parametrize("row", [5, "{feature}"])
def test_another_file_is_refused_even_for_other_items(lab, row):
    lab.run("score", ROWS[:1], **(fields := steered(lab, row)))
    save_file({"W_dec": -SAE}, lab.folder / "sae.safetensors")
    with pytest.raises(InputError, match=r"conditions.steered.vectors \(the file's numbers at layer 1\) changed"):
        lab.run("score", ROWS[1:], **fields)


def test_a_job_goes_by_the_numbers_that_it_reads_and_not_by_their_file(lab, units):
    fields = steered(lab, row=5)
    lab.run("score", ROWS, **fields)
    register(spec := save(lab.folder, lab.spec("score", ROWS, **fields)), lab.store)
    path, other = lab.folder / "sae.safetensors", SAE.clone()
    other[6] = 0
    save_file({"W_dec": other}, path)
    fields["conditions"]["steered"]["vectors"]["path"] = str(shutil.copy(path, lab.folder / "moved.bin"))
    units.clear()
    assert lab.run("score", ROWS, **fields).state == "done" and not units
    other[5, 0] += 1
    save_file({"W_dec": other}, path)
    with pytest.raises(InputError, match="the file's numbers at layer 1"):
        lab.run("score", ROWS, **fields | {"conditions": read_conditions(spec)})
    with pytest.raises(InputError, match=r"holds another design \(vectors changed"):
        register(spec, lab.store)


def read_conditions(spec):
    return read_written(spec).jobs[0]["conditions"]


def test_an_exported_probe_acts_as_the_probe_does(lab):
    senses = [{"name": str(n), "text": f"{n} {'az'[n % 2] * 4} x", "sense": n % 2} for n in range(12)]
    lab.run("probe", senses, name="probe", label="sense", layers="0-3")
    assert jsvc("probe", "export", "probe", lab.folder / "p.gguf", "--store", lab.store).exit_code == 0
    files = [export_probe("probe", lab.folder / f"p.{kind}", lab.store) for kind in ("safetensors", "npz", "pt")]
    sources = ["job:probe", str(lab.folder / "p.gguf"), *map(str, files)]
    conditions = {f"c{n}": {"edit": "ablate", "vectors": source, "layers": "2-3"} for n, source in enumerate(sources)}
    readout = {"layers": 1, "top": 0, "track": {f"t{n}": {"vectors": source} for n, source in enumerate(sources)}}
    lab.run("score", ITEMS[:1], conditions=conditions, readout=readout, lens=None)
    assert lab.rows("SELECT count(*), count(DISTINCT round(logprob, 4)) FROM scores") == [(10, 2)]
    assert lab.rows("SELECT DISTINCT count(DISTINCT round(projection, 4)) FROM ranks GROUP BY position") == [(1,)]
    with pytest.raises(InputError, match=r"exists.*--force"):
        export_probe("probe", files[0], lab.store)
