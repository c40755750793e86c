"""`model.adapter` in a job."""

import json
import shutil
from pathlib import Path

import pytest
import tiny
from adapters import save_adapter
from experiments import ITEMS, Lab
from hub_server import serving
from in_process import fit_spec, without_replicas

from jsvc.schemas.errors import InputError
from jsvc.schemas.runtime.trials import AdapterSource
from jsvc.service import Workbench, submit
from jsvc.workers.model.lora import fetch_adapter

ABLATED = {"clean": {}, "ablated": {"edit": "ablate", "words": ["{middle}"], "layers": 2}}


@pytest.fixture
def lab(tmp_path, model_folder, monkeypatch):
    without_replicas(monkeypatch)
    lab = Lab(tmp_path, model_folder("llama"))
    lab.adapter, lab.merged = map(str, save_adapter(tmp_path, lab.model))
    lab.tuned = {"id": str(lab.model), "adapter": lab.adapter}
    return lab


def test_an_adapter_runs_beside_its_base_as_its_merged_weights_do_and_the_base_s_lens_is_pointed_out(lab):
    models = [str(lab.model), lab.tuned, lab.merged]
    record = lab.run("score", model=None, models=models, conditions=ABLATED)
    base, tuned, merged = (model.model for model in record.models)
    assert tuned == f"{lab.model}+{lab.adapter}"
    scores = "SELECT list(logprob ORDER BY item, condition, candidate) FROM scores WHERE model = '{}'".format
    of_base, of_tuned, of_merged = (lab.rows(scores(label))[0][0] for label in (base, tuned, merged))
    assert of_tuned == pytest.approx(of_merged, abs=1e-4) and of_tuned != pytest.approx(of_base, abs=0.1)
    assert [warning.partition(": ")[0] for warning in record.warnings if "on the base model" in warning] == [tuned]


def test_an_adapter_on_the_hub_keeps_its_commit_and_a_node_that_lacks_it_fetches_that(lab, monkeypatch):
    def files():
        return {path.name: path.read_bytes() for path in Path(lab.adapter).iterdir()}

    model, scores = (
        lab.tuned | {"adapter": "lab/lora"},
        "SELECT logprob FROM scores WHERE job = '{}' ORDER BY ALL".format,
    )
    with serving(lab.folder / "home", monkeypatch) as hub:
        commit = hub.push("lab/lora", files())
        lab.run("score", ITEMS[:2], name="hub", model=model)
        lab.run("score", name="folder", model=lab.tuned)
        save_adapter(lab.folder, lab.model, seed=1)
        hub.push("lab/lora", files())
        assert lab.run("score", name="hub", model=model).models[0].provenance["adapter_revision"] == commit
        fetched = fetch_adapter(AdapterSource("lab/lora", "/elsewhere", "adapter_model.safetensors", commit))
    assert Path(fetched.folder).name == commit and Path(fetched.folder, fetched.weights).is_file()
    assert [row[0] for row in lab.rows(scores("hub"))] == pytest.approx(
        [row[0] for row in lab.rows(scores("folder"))], abs=1e-4
    )


def test_a_lens_knows_its_adapter(lab):
    fit = fit_spec(lab.folder, lab.model, "j", 2) | {"model": lab.tuned}
    for model, expected in ((lab.tuned, []), (str(lab.model), [True])):
        spec = lab.spec("score", name=f"job{len(expected)}", model=model, lens="job:j", conditions=ABLATED)
        for specs in ([fit, spec], [spec]):
            warnings = submit(specs, lab.store)[-1].warnings
            assert ["is used without one" in text for text in warnings if "adapter" in text] == expected


def test_a_probe_goes_by_the_adapter_and_not_by_the_label(lab):
    probe = {"label": "group", "formats": {"raw": {"template": "{prompt}", "chat": False}}, "model": None}
    steered = {"conditions": {"steered": {"edit": "steer", "vectors": "job:probe", "strength": 1, "layers": 2}}}
    lab.run("probe", name="probe", **probe, models=[str(lab.model)])
    with pytest.raises(InputError, match=r"was learnt on .*, not on '.* with the adapter"):
        lab.run("score", model=lab.tuned, **steered)
    lab.run("probe", name="probe", **probe, models=[str(lab.model), lab.tuned | {"label": "tuned"}])
    record = lab.run("score", model=None, models=[str(lab.model), lab.tuned], **steered)
    assert len({model.provenance["probe_hashes"]["job:probe"] for model in record.models}) == 2


def test_a_model_whose_folder_holds_an_adapter_is_refused(lab):
    shutil.copytree(lab.adapter, lab.merged, dirs_exist_ok=True)
    with pytest.raises(InputError, match="holds an adapter"):
        lab.run("score", model=lab.merged)


def test_stored_results_refuse_an_adapter_that_was_added_removed_or_trained_further(lab):
    base, tuned = ({"id": str(lab.model), "label": "tiny"} | more for more in ({}, lab.tuned))
    for name, before, after in (("added", base, tuned), ("removed", tuned, base)):
        lab.run("score", name=name, model=before)
        with pytest.raises(InputError, match=f"model.adapter was {name}"):
            lab.run("score", name=name, model=after)
    save_adapter(lab.folder, lab.model, seed=1)
    with pytest.raises(InputError, match=r"model\.adapter .* changed"):
        lab.run("score", name="removed", model=tuned)


def test_the_chat_template_that_was_saved_with_an_adapter_is_used_and_other_tokens_are_refused(lab):
    (padded := tiny.tokenizer("{{ messages[0].content }}!")).add_special_tokens({"pad_token": "[PAD]"})
    padded.save_pretrained(lab.adapter)
    assert Workbench(lab.tuned, "logit").read("hi").tokens == ["h", "i", "!"]
    (grown := tiny.tokenizer()).add_tokens(["<new>"])
    grown.save_pretrained(lab.adapter)
    with pytest.raises(InputError, match="has other tokens than the model's"):
        lab.run("score", model=lab.tuned)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (None, "no adapter in peft's layout"),
        ({"peft_type": "LORA", "init_lora_weights": "pissa_niter_4"}, "can't be repeated"),
        ([1], "can't be read"),
        ({"peft_type": "PREFIX_TUNING"}, "Only LoRA"),
        ({"peft_type": "LORA", "alora_invocation_tokens": [1]}, "only after certain tokens"),
    ],
)
def test_what_is_no_plain_lora_adapter_is_refused_before_anything_is_written(config, message, lab):
    path = lab.folder / "adapter" / "adapter_config.json"
    path.write_text(json.dumps(config)) if config else path.unlink()
    with pytest.raises(InputError, match=f"adapter: .*{message}"):
        lab.run("score", model=lab.tuned)
    assert not lab.store.exists()
