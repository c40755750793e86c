"""An adapter gives what peft's own model gives, or is refused."""

from dataclasses import replace

import pytest
import tiny
import torch
import transformers as hf
from adapters import adapted, save_adapter, train
from engines import SITE, ablation, engine_for, prompt, trial

from jsvc.jobs.resources.checkpoint import Checkpoint
from jsvc.schemas.errors import InputError
from jsvc.schemas.runtime.hardware import Placement, Site
from jsvc.schemas.runtime.trials import GenerateSetup
from jsvc.schemas.spec.model_spec import ModelSpec
from jsvc.workers.engine import start_engine
from jsvc.workers.model.model_loading import load_model, merged_copy

LENS = {layer: matrix.numpy() for layer, matrix in tiny.random_lens().items()}
TRIALS = [trial(prompt(7), edit, str(n)) for n, edit in enumerate([None, ablation()])]


def tokens(engine):
    return [output.token_ids for output in engine.generate(TRIALS)]


def logprobs(base, adapter):
    engine = start_engine(GenerateSetup(adapted(base, adapter)), LENS, SITE)
    (output,) = engine.generate([replace(trial(prompt(7), new=0), candidates=tuple(range(tiny.VOCABULARY)))])
    return torch.tensor(output.recordings.scores.logprobs)


def plain_logprobs(model):
    with torch.no_grad():
        return model(input_ids=torch.tensor([prompt(7)])).logits[0, -1, : tiny.VOCABULARY].log_softmax(0)


@pytest.mark.parametrize(
    ("family", "site"),
    [("llama", SITE), ("gpt2-tied", SITE), ("qwen3.5", Site(Placement("pipeline", 2, False, 0))), ("qwen3-moe", SITE)],
)
def test_an_adapter_gives_the_tokens_of_its_merged_weights(family, site, model_folder, tmp_path):
    adapter, merged = save_adapter(tmp_path, base := model_folder(family))
    found = tokens(start_engine(GenerateSetup(adapted(base, adapter)), LENS, site))
    assert found == tokens(engine_for(merged)) != tokens(engine_for(base))


@pytest.mark.parametrize(
    "options",
    [
        {"use_dora": True, "use_rslora": True},
        {"target_modules": ["q_proj", "lm_head"]},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
        {"target_modules": ["v_proj"], "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
        {"target_modules": ["v_proj"], "init_lora_weights": "pissa"},
        {"target_modules": ["v_proj"], "modules_to_save": ["lm_head", "norm"]},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_gives_what_it_gave_in_training_though_the_head_is_the_embedding(options, model_folder, tmp_path):
    model = train(hf.AutoModelForCausalLM.from_pretrained(base := model_folder("llama-tied")), **options)
    model.save_pretrained(tmp_path)
    with merged_copy(adapted(base, tmp_path)) as copy:
        of_copy = plain_logprobs(load_model(copy, SITE))
    for found in (logprobs(base, tmp_path), of_copy):
        torch.testing.assert_close(found, plain_logprobs(model), atol=2e-3, rtol=0)


def test_an_adapter_that_has_changed_since_the_job_was_planned_is_refused(model_folder, tmp_path):
    adapter, _ = save_adapter(tmp_path, base := model_folder("llama"))
    planned = Checkpoint(ModelSpec(id=str(base), adapter=str(adapter)), None, False).source
    save_adapter(tmp_path, base, seed=1)
    with pytest.raises(InputError, match="not what it was when the job was planned"):
        load_model(planned, SITE)


@pytest.mark.parametrize("family", ["qwen3.5-wrapped", "gemma3-wrapped"])
def test_an_adapter_that_was_trained_on_a_multimodal_wrapper_is_applied(family, model_folder, tmp_path):
    base = model_folder(family)
    model = train(
        hf.AutoModelForImageTextToText.from_pretrained(base),
        target_modules=".*(language_model.*(up|o)_proj|fc1)",
        alpha_pattern={"model.language_model.layers.1.mlp.up_proj": 40},
    )
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(logprobs(base, tmp_path), plain_logprobs(model), atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 4}, "does not fit this model.*layers.4"),
        ({"num_hidden_layers": 8}, "does not fit this model.*layers.6"),
        ({"intermediate_size": 40}, "can't be applied.*size mismatch"),
    ],
)
def test_an_adapter_of_another_model_is_refused(changes, message, model_folder, tmp_path):
    train(hf.LlamaForCausalLM(hf.LlamaConfig(**tiny.COMMON | changes))).save_pretrained(tmp_path)
    with pytest.raises(InputError, match=message):
        logprobs(model_folder("llama"), tmp_path)
