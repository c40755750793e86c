"""LoRA adapters for the tiny models, each with a model that peft has merged it into."""

import shutil
from dataclasses import replace

import peft
import torch
import transformers as hf
from engines import source

from jsvc.schemas.runtime.trials import AdapterSource


def train(model, seed=0, **options):
    """An adapter that changes the model a lot. A new one changes nothing."""
    torch.manual_seed(seed)
    model = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=8, **{"target_modules": "all-linear"} | options))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(0.1 * torch.randn_like(parameter))
    return model.eval()


def save_adapter(folder, base, seed=0, **options):
    """The folders of an adapter and of the merged model."""
    model = train(hf.AutoModelForCausalLM.from_pretrained(base), seed, **options)
    model.save_pretrained(folder / "adapter")
    shutil.copytree(base, folder / "merged", dirs_exist_ok=True)
    model.merge_and_unload().save_pretrained(folder / "merged")
    return folder / "adapter", folder / "merged"


def adapted(base, adapter):
    return replace(source(base), adapter=AdapterSource("adapter", str(adapter), "adapter_model.safetensors"))
