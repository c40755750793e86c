"""In place of what the examples download: models of the same depth without weights, and a few items."""

import json
from functools import cache
from importlib.resources import files

import tiny
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from jsvc.prompts.items import read_items
from jsvc.schemas.spec.items_spec import ItemsSpec

DEPTHS = {
    "Qwen/Qwen3-4B": 36,
    "Qwen/Qwen3-8B": 36,
    "Qwen/Qwen3-14B": 40,
    "Qwen/Qwen3.5-9B": 32,
    "Qwen/Qwen3.6-27B": 64,
    "meta-llama/Llama-3.1-8B": 32,
    "google/gemma-2-2b": 26,
    "google/gemma-3-12b-it": 48,
    "google/gemma-3-27b-it": 62,
    "google/gemma-4-31B-it": 60,
    "HuggingFaceTB/SmolLM2-135M-Instruct": 30,
    "HuggingFaceTB/SmolLM2-360M-Instruct": 32,
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": 24,
    "EleutherAI/pythia-410m": 24,
    "openai-community/gpt2": 12,
}


@cache
def _tokenizer():
    """Every word of the bundled sets is one token."""
    sets = ("two_hop", "two_hop_small", "puns", "riddles", "senses")
    values = (value for name in sets for item in read_items(ItemsSpec(bundled=name)) for value in item.fields.values())
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=8000,
        special_tokens=["<|bos|>", "<|end|>", "<|turn|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator((f" {' '.join(value) if isinstance(value, list) else value}" for value in values), trainer)
    core.add_tokens(["<think>", "</think>"])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<|bos|>", eos_token="<|end|>", chat_template=tiny.THINKING_TEMPLATE
    )


def save_models(folder):
    """Under their Hub ids, which a spec in this folder then takes for folders."""
    for name, depth in DEPTHS.items():
        sizes = {"num_hidden_layers": depth, "hidden_size": 128, "vocab_size": 8192, "max_position_embeddings": 8192}
        hf.LlamaConfig(**tiny.COMMON | sizes).save_pretrained(folder / name)
        _tokenizer().save_pretrained(folder / name)


def items_for(source, folder):
    """`source` is a job's `items`, as written. Its selection and its new names stay."""
    source = {"path": source} if isinstance(source, str) else source
    name = source.get("dataset") or source.get("path")
    if name == "questions.csv":
        return {"path": str(files("jsvc.examples") / "starter" / name)}
    if not name:
        few = source.get("bundled") == "two_hop"
        return source | {"limit": min(source.get("limit", 4), 4)} if few else source
    if name in ("gsm8k", "math500", "aime2024", "gsm-symbolic"):
        key = "problem" if name in ("math500", "aime2024") else "question"
        rows = [
            {
                "id": n // 6,
                "instance": n % 6,
                "level": n % 5,
                key: f"{n} + 1?",
                "answer": f"{'So. ' * 80}\n#### {n + 1}",
            }
            for n in range(12)
        ]
    elif name == "wikitext":
        rows = [{"text": f"River {n} " + "flows on . " * 60} for n in range(64)]
    else:  # Two-hop prompts in the paper's fields.
        kept = ("name", "prompt", "intermediate", "answer", "swap_to", "swap_answer")
        rows = [
            {key: item.fields[key] for key in kept}
            | {"intermediates": [item.fields["intermediate"]], "category" if "path" in source else "topic": "facts"}
            for item in read_items(ItemsSpec(bundled="two_hop", limit=4))
        ]
    (path := folder / f"{name.replace('/', '-')}.json").write_text(json.dumps(rows))
    return {key: value for key, value in source.items() if key not in ("dataset", "config", "split")} | {
        "path": str(path)
    }
