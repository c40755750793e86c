"""Checkpoints that are stored quantised give what transformers' own model of them gives, in the memory foretold."""

import json
import shutil
from dataclasses import replace

import pytest
import tiny
import torch
import transformers as hf
from adapters import adapted, train
from engines import SITE, ablation, engine_for, prompt, source, trial
from in_process import run_unit
from plain import Plain
from safetensors.torch import load_file, save_file

from jsvc.jobs.resources.checkpoint import Checkpoint
from jsvc.jobs.resources.footprint import generation_footprint
from jsvc.schemas.errors import InputError
from jsvc.schemas.runtime.lens_trials import FitSetup, Passage
from jsvc.schemas.runtime.trials import GenerateSetup, Unit
from jsvc.schemas.spec.model_spec import ModelSpec
from jsvc.workers.engine import start_engine
from jsvc.workers.model.model_loading import load_model

WIDTH = 128
SHAPE = {"hidden_size": WIDTH, "intermediate_size": 256, "head_dim": 32, "num_hidden_layers": 4}
LENS = tiny.random_lens(layers=range(4), width=WIDTH)
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def by_bitsandbytes(plain, packed, **options):
    """Each of these writes a quantised copy, and leaves in `plain` the numbers that the copy stands for."""
    model = hf.AutoModelForCausalLM.from_pretrained(plain, quantization_config=hf.BitsAndBytesConfig(**options))
    model.save_pretrained(packed)
    weights = load_file(plain / "model.safetensors")
    for name, module in model.named_modules():
        if state := getattr(getattr(module, "weight", None), "quant_state", None):
            from bitsandbytes.functional import dequantize_4bit

            weights[f"{name}.weight"] = dequantize_4bit(module.weight.data, state).float()
    save_file(weights, plain / "model.safetensors", {"format": "pt"})


def by_hand(plain, packed, settings, quantise):
    weights, stored = load_file(plain / "model.safetensors"), {}
    for name, weight in weights.items():
        parts, weights[name] = quantise(name, weight) or ({name: weight}, weight)
        stored |= parts
    save_file({name: w.contiguous() for name, w in weights.items()}, plain / "model.safetensors", {"format": "pt"})
    save_file(stored, packed / "model.safetensors", {"format": "pt"})
    config = json.loads((plain / "config.json").read_text()) | {"quantization_config": settings}
    (packed / "config.json").write_text(json.dumps(config))


def fp8(name, weight):
    if name.endswith("proj.weight"):
        scales = 2.0 ** torch.randint(-8, -5, (len(weight) // 64, weight.shape[1] // 64))
        spread = scales.repeat_interleave(64, 0).repeat_interleave(64, 1)
        small = (weight / spread).to(torch.float8_e4m3fn)
        return {name: small, f"{name}_scale_inv": scales}, small.float() * spread
    return None


def int8(name, weight):
    if name.endswith("proj.weight"):
        scales = weight.abs().amax(1, keepdim=True) / 127
        small = (weight / scales).round().to(torch.int8)
        return {name: small, f"{name}_scale": scales}, small * scales
    return None


def mxfp4(name, weight):
    if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
        experts, inputs, outputs = weight.shape
        codes = torch.randint(16, (experts, outputs, inputs // 32, 32))
        exponents = torch.randint(121, 124, codes.shape[:3])
        blocks = (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)
        values = (FP4[codes] * 2.0 ** (exponents[..., None] - 127)).flatten(2).mT
        return {f"{name}_blocks": blocks, f"{name}_scales": exponents.to(torch.uint8)}, values
    return None


INT8 = {
    "quant_method": "compressed-tensors",
    "format": "int-quantized",
    "quantization_status": "compressed",
    "ignore": ["lm_head"],
    "config_groups": {"group_0": {"targets": ["Linear"], "weights": {"num_bits": 8, "strategy": "channel"}}},
}
NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
METHODS = {
    "nf4": lambda *folders: by_bitsandbytes(*folders, **NF4),
    "nf4 with its head": lambda *folders: by_bitsandbytes(*folders, **NF4, llm_int8_skip_modules=["q_proj"]),
    "fp8": lambda *folders: by_hand(*folders, {"quant_method": "fp8", "weight_block_size": [64, 64]}, fp8),
    "compressed-tensors": lambda *folders: by_hand(*folders, INT8, int8),
    "mxfp4": lambda *folders: by_hand(*folders, {"quant_method": "mxfp4"}, mxfp4),
}


def quantised(folder, method):
    """The folders of a quantised model, and of a plain one with the same numbers."""
    config = tiny.config_of("gpt-oss" if method == "mxfp4" else "llama")
    config.update(SHAPE | ({"layer_types": config.layer_types[:4]} if method == "mxfp4" else {}))
    plain = tiny.save_model(folder / "plain", config, std=0.1)
    packed = shutil.copytree(plain, folder / "packed")
    METHODS[method](plain, packed)
    return packed, plain


def scored(edit=None):
    return replace(trial(prompt(9), edit, str(bool(edit)), new=0), candidates=tuple(range(0, 256, 9)))


@pytest.mark.parametrize("method", METHODS)
def test_scores_are_those_of_the_dequantised_weights_and_the_memory_is_as_estimated(method, tmp_path):
    packed, plain = quantised(tmp_path, method)
    reference = Plain(plain, LENS, tiny.VOCABULARY)
    trials = [scored(), scored(ablation(layers=(1, 2)))]
    for asked, output in zip(trials, engine_for(packed, matrices=LENS).generate(trials), strict=True):
        expected = reference.forward(asked.prompt_ids, asked.edit).logits[-1].log_softmax(0)[list(asked.candidates)]
        assert output.recordings.scores.logprobs == pytest.approx(expected.tolist(), abs=5e-3)

    footprint = generation_footprint(Checkpoint(ModelSpec(id=str(packed)), None, False), 16, 0, True)
    held = sum(tensor.nbytes for tensor in load_model(source(packed), SITE).state_dict().values())
    assert footprint.weights == pytest.approx(held, rel=0.03)
    assert bool(footprint.heads) != method.startswith("nf4"), "packed weights can't be sharded"


def test_scales_that_transformers_would_ignore_are_refused(tmp_path):
    def with_one_scale(name, weight):
        parts = {name: (64 * weight).to(torch.float8_e4m3fn), f"{name}_scale": torch.tensor(1 / 64)}
        return (parts, weight) if name.endswith("proj.weight") else None

    packed, plain = quantised(tmp_path, "fp8")
    by_hand(plain, packed, {"quant_method": "fp8", "activation_scheme": "dynamic"}, with_one_scale)
    with pytest.raises(InputError, match=r"would ignore '.*\.weight_scale'"):
        load_model(source(packed), SITE)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"load_in_8bit": True}),
        (
            "qwen3.5-wrapped",
            NF4 | {"llm_int8_skip_modules": ["lm_head", "visual", "model.language_model.layers.1.mlp"]},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_packed_weights_run_in_the_precision_that_is_asked_for(family, options, model_folder, tmp_path):
    kind = hf.AutoModelForImageTextToText if "wrapped" in family else hf.AutoModelForCausalLM
    settings = hf.BitsAndBytesConfig(**options)
    kind.from_pretrained(model_folder(family), quantization_config=settings, dtype="float16").save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    engine = engine_for(tmp_path)
    assert engine.lens.head.weight.dtype == torch.float32 and len(engine.generate([trial(prompt(4))])[0].token_ids) == 8


def test_the_estimate_packs_the_experts_of_a_gptq_model(tmp_path):
    shape = {"num_hidden_layers": 48, "hidden_size": 2048, "num_experts": 128, "moe_intermediate_size": 768}
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 128}
    hf.Qwen3MoeConfig(**shape, head_dim=128, quantization_config=settings).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    footprint = generation_footprint(Checkpoint(ModelSpec(id=str(tmp_path)), None, True), 16, 0, True)
    assert footprint.weights == pytest.approx(29.9e9 * 4.16 / 8 + 1.25e9, rel=0.02)  # Qwen3-30B-A3B's.


def test_a_fit_passes_gradients_through_packed_weights(tmp_path):
    unit = Unit("unit", (Passage("a", prompt(6), (1,)),))
    ours, theirs = (
        run_unit(start_engine(FitSetup(source(folder), 3, 2), None, SITE), unit)[0]
        for folder in quantised(tmp_path, "nf4")
    )
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


def test_an_adapter_on_packed_weights_is_not_rounded_away(tmp_path):
    packed, plain = quantised(tmp_path, "nf4")
    model = train(hf.AutoModelForCausalLM.from_pretrained(plain), target_modules=["q_proj", "down_proj", "lm_head"])
    model.save_pretrained(tmp_path / "adapter")
    (output,) = start_engine(GenerateSetup(adapted(packed, tmp_path / "adapter")), {}, SITE).generate([scored()])
    logits = model(input_ids=torch.tensor([prompt(9)])).logits[0, -1, : tiny.VOCABULARY]
    assert output.recordings.scores.logprobs == pytest.approx(logits.log_softmax(0)[:256:9].tolist(), abs=5e-3)


@pytest.mark.parametrize("settings", [{"quant_method": "exl2"}, {"bits": 4, "group_size": 64}], ids=["exl2", "mlx"])
def test_a_method_that_transformers_would_ignore_is_refused_before_the_weights_are_read(settings, tmp_path):
    hf.LlamaConfig(**tiny.COMMON, quantization_config=settings).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    with pytest.raises(InputError, match=f"quantised by '{settings.get('quant_method', 'a method')}"):
        Checkpoint(ModelSpec(id=str(tmp_path)), None, False)
