"""Bad input exits 2 with a short message that quotes it, before Ray starts, with the store untouched."""

import shutil
from pathlib import Path

import pytest
import tiny
import transformers
from studies import changed, jsvc, save, snapshot, study, write_items

pytestmark = pytest.mark.usefixtures("without_ray")


@pytest.fixture
def spec(tmp_path, model_folder):
    return study(tmp_path, model_folder("llama"))


@pytest.fixture
def refusal(tmp_path):
    def refusal(*specs):
        path = save(tmp_path, *specs)
        before = snapshot(tmp_path)
        result = jsvc("submit", path, "--store", tmp_path / "results")
        assert (result.exit_code, result.stdout) == (2, "") and snapshot(tmp_path) == before
        assert result.stderr.count("\n") == 1 and len(result.stderr) < 700
        return result.stderr

    return refusal


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sed": 1}, "unknown key 'sed'. Did you mean 'seed'?"),
        ({"name": "my study"}, "'my study' is not a job name"),
        ({"items.path": "gone.jsonl"}, "gone.jsonl': No such file"),
        ({"lens": "gone.pt"}, "gone.pt'"),
        ({"lens": "job:gone"}, "'job:gone' is neither a fit earlier in this file nor a finished one"),
        ({"model.id": "./gone"}, "gone' is not a transformers model"),
        ({"items.id": "answer"}, "the id 'e' is repeated"),
        ({"formats.raw.template": "{qestion}"}, "formats.raw, item 'q0': template: there is no field 'qestion'"),
        ({"formats.raw.template": "x" * 300}, "301 tokens and max_new_tokens 40 exceed the model's 256"),
        ({"formats.raw.max_new_tokens": 243}, "item 'q2': the prompt is too long"),
        ({"formats.chat.thinking": True}, "ignores 'thinking: true'"),
        ({"grade.by": "number"}, "grade.gold, item 'q0': the gold answer 'e'"),
        ({"contrasts.specific": "raw.ablatd - raw.clean"}, "'raw.ablatd' is not a cell. Did you mean 'raw.ablated'?"),
        ({"contrasts.specific": "ablated - clean"}, "'ablated' is not a cell"),
        ({"conditions.ablated.layers": "4-5"}, "conditions.ablated: layers: '4-5' needs layer 5, but the lens has 1-4"),
        ({"conditions.ablated.layers": [9]}, "the model has layers 0-5"),
        ({"conditions.ablated.positions": "90:"}, "'90:' is empty or out of range"),
        ({"conditions.ablated.k": 32}, "k 32"),
        ({"conditions.ablated.guard": 260}, "261 tokens"),
    ],
)
def test_a_bad_spec(spec, refusal, changes, message):
    assert message in refusal(changed(spec, changes))


def test_a_lens_of_another_model(spec, refusal):
    tiny.save_lens(spec["lens"], tiny.random_lens(width=48))
    assert "has width 48, but the model" in (message := refusal(spec)) and "has width 32" in message
    tiny.save_lens(spec["lens"], tiny.random_lens(layers=range(9)))
    assert "has a layer 8" in refusal(spec)


def test_a_model_that_cannot_be_downloaded(spec, refusal, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    message = refusal(changed(spec, {"model.id": "nobody/nothing"}))
    assert "can't download the model 'nobody/nothing'" in message and "hf auth login" in message


@pytest.mark.parametrize(("lost", "message"), [("model.safetensors", "no weights"), ("tokenizer*", "tokenizer")])
def test_a_folder_that_lacks_part_of_the_model(spec, refusal, tmp_path, lost, message):
    shutil.copytree(spec["model"]["id"], tmp_path / "copy", ignore=shutil.ignore_patterns(lost))
    assert message in refusal(changed(spec, {"model.id": "copy"}))


def test_a_model_that_is_not_causal(spec, refusal, tmp_path):
    transformers.T5Config().save_pretrained(tmp_path / "t5")
    tiny.tokenizer().save_pretrained(tmp_path / "t5")
    assert "family 't5' is not supported" in refusal(changed(spec, {"model.id": "t5"}))


@pytest.fixture
def fit(spec):
    return {"name": "fitted", "kind": "fit", "model": spec["model"], "items": {"bundled": "passages"}, "layers": "1-2"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layers": "4-5"}, "a lens aimed at layer 5 has 0-4"),
        ({"target": 6}, "target: 6"),
        ({"max_tokens": 17}, "max_tokens 17 leaves no position"),
        ({"skip_first": 900, "max_tokens": 999, "items": "short.json"}, "no text has the 902 tokens"),
        ({"items": "items.jsonl"}, "no field 'text'"),
        ({"output": "lens.pt"}, "must end in .safetensors"),
        ({"output": "weights.safetensors"}, "exists and is not a lens"),
    ],
)
def test_a_bad_fit(fit, refusal, tmp_path, changes, message):
    (tmp_path / "short.json").write_text('["short"]')
    shutil.copy(Path(fit["model"]["id"], "model.safetensors"), tmp_path / "weights.safetensors")
    assert message in refusal(changed(fit, changes))


def test_a_slip_in_a_later_job_stops_the_first_from_starting(spec, fit, refusal):
    assert "'2-3' needs layer 3, but the lens has 1-2" in refusal(fit, changed(spec, {"lens": "job:fitted"}))


@pytest.fixture
def stored(finished, tmp_path):
    shutil.copytree(finished.store, tmp_path / "results")
    return finished.spec


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"conditions.ablated.k": 4}, "conditions.ablated.k changed from 3 to 4"),
        ({"conditions.ablated.layers": "2-4"}, "conditions.ablated.layers changed from '2-3' to '2-4'"),
        ({"conditions.control.match": "own"}, "conditions.control.match"),
        ({"conditions.clean": {"edit": "ablate_top", "layers": 2}}, "conditions.clean.edit changed from None"),
        ({"formats.chat.max_new_tokens": 6}, "formats.chat.max_new_tokens changed from 5 to 6"),
        ({"seed": 1}, "seed changed from 0 to 1"),
        ({"lens": "logit"}, "lens (its matrix at layer 2) changed"),
        ({"model.dtype": "bfloat16"}, "model.dtype changed from 'float32' to 'bfloat16'"),
        ({"model.label": "other"}, "model changed from 'tiny/llama' to 'other'"),
        ({"grade.gold": "{name}"}, "grade.gold changed"),
        ({"grade": ..., "contrasts": ...}, "grade.by changed from 'text' to None"),
        # No stored trial is planned again here, yet one cell would hold two kinds of prompt.
        ({"items.id": ..., "formats.raw.template": "{name}"}, "items.id changed"),
        ({"items.path": "more.jsonl", "items.offset": 12, "formats.raw.template": "{name}"}, "formats.raw.template"),
    ],
)
def test_a_changed_spec_under_an_old_name(stored, refusal, tmp_path, changes, message):
    write_items(tmp_path / "more.jsonl", 14)
    assert message in refusal(changed(stored, changes))


def test_changed_lens_options_under_an_old_name(stored, refusal):
    assert "lens.centre changed" in refusal(changed(stored, {"lens": {"source": stored["lens"], "centre": True}}))


@pytest.mark.parametrize(
    ("old", "new", "what"), [("3: why", "3: how", "prompt or a word"), ('"o"', '"u"', "gold answer")]
)
def test_a_changed_item_under_an_old_name(stored, refusal, tmp_path, old, new, what):
    (tmp_path / "edited.jsonl").write_text(Path(stored["items"]["path"]).read_text().replace(old, new, 1))
    assert f"the {what} of item 'q3' has changed" in refusal(changed(stored, {"items.path": "edited.jsonl"}))


def test_other_weights_or_another_kind_under_an_old_name(stored, fit, refusal, tmp_path):
    tiny.save_model(tmp_path / "other", tiny.FAMILIES["llama"](), seed=1)
    assert "model (its files' hash) changed" in refusal(changed(stored, {"model.id": "other"}))
    assert "kind changed from 'generate' to 'fit'" in refusal(changed(fit, {"name": "study"}))
