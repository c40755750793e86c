"""Tiny random models of each family, built so that a mistake shows."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

DEPTH, WIDTH, WINDOW = 6, 32, 6
VOCABULARY = 261  # The bytes and five added tokens.
HEAD = 272  # The head is wider than the tokenizer, as Qwen's and Gemma's are.

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
THINKING_TEMPLATE = (
    TEMPLATE + "{% if add_generation_prompt %}<think>{% if enable_thinking is false %}</think>{% endif %}{% endif %}"
)

COMMON = {
    "vocab_size": HEAD,
    "hidden_size": WIDTH,
    "intermediate_size": 48,
    "num_hidden_layers": DEPTH,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 256,
    "tie_word_embeddings": False,
    "bos_token_id": 256,
    "eos_token_id": 257,
    "pad_token_id": 257,
}
SLIDING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"] * (DEPTH // 2)}
GEMMA3 = {**COMMON, **SLIDING, "query_pre_attn_scalar": 12, "final_logit_softcapping": 8.0}
GEMMA4 = {
    **COMMON,
    **SLIDING,
    "global_head_dim": 32,
    "final_logit_softcapping": 8.0,
    "vocab_size_per_layer_input": HEAD,
}
GEMMA4_LARGE = {**GEMMA4, "hidden_size_per_layer_input": 0, "attention_k_eq_v": True}
GEMMA4_LARGE |= {"num_key_value_heads": 4, "num_global_key_value_heads": 2}
QWEN35 = {
    **COMMON,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"] * (DEPTH // 3),
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 1, 1],
    },
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
UNTIED = {"tie_word_embeddings": False}

FAMILIES = {
    "llama": lambda: hf.LlamaConfig(**COMMON),
    "qwen3": lambda: hf.Qwen3Config(**COMMON),
    "qwen3.5": lambda: hf.Qwen3_5TextConfig(**QWEN35),
    "qwen3.5-wrapped": lambda: hf.Qwen3_5Config(
        text_config=QWEN35,
        vision_config={
            "depth": 1,
            "hidden_size": 16,
            "intermediate_size": 16,
            "num_heads": 2,
            "out_hidden_size": WIDTH,
        },
        **UNTIED,
    ),
    "gemma2": lambda: hf.Gemma2Config(**GEMMA3, attn_logit_softcapping=1.5),
    "gemma3": lambda: hf.Gemma3TextConfig(**GEMMA3),
    "gemma3-wrapped": lambda: hf.Gemma3Config(
        text_config=GEMMA3, vision_config={**VISION, "image_size": 16, "patch_size": 4}, mm_tokens_per_image=4, **UNTIED
    ),
    "gemma4": lambda: hf.Gemma4TextConfig(**GEMMA4, hidden_size_per_layer_input=8, num_kv_shared_layers=2),
    "gemma4-wrapped": lambda: hf.Gemma4Config(
        text_config=GEMMA4_LARGE, vision_config=None, audio_config=None, **UNTIED
    ),
    "gpt2": lambda: hf.GPT2Config(
        vocab_size=HEAD,
        n_embd=WIDTH,
        n_layer=DEPTH,
        n_head=4,
        n_positions=256,
        bos_token_id=256,
        eos_token_id=257,
        **UNTIED,
    ),
}

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
NO_HEAD_DIM = {key: value for key, value in COMMON.items() if key != "head_dim"}
LONGROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.5] * 4, "long_factor": [9.0] * 4}
QWEN35_MOE = {key: value for key, value in QWEN35.items() if key != "intermediate_size"}

# These differ from the families above only within their blocks, so the tests of the engine's other parts skip them.
MORE_FAMILIES = {
    "mistral": lambda: hf.MistralConfig(**COMMON, sliding_window=WINDOW),
    "qwen2.5": lambda: hf.Qwen2Config(**COMMON),
    "qwen3-moe": lambda: hf.Qwen3MoeConfig(**COMMON, **EXPERTS),
    "qwen3.5-moe": lambda: hf.Qwen3_5MoeTextConfig(**QWEN35_MOE, **EXPERTS, shared_expert_intermediate_size=16),
    "gpt-oss": lambda: hf.GptOssConfig(
        **COMMON,
        **SLIDING,
        num_local_experts=4,
        num_experts_per_tok=2,
        rope_parameters={"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 64},
    ),
    "olmo2": lambda: hf.Olmo2Config(**COMMON),
    "olmo3": lambda: hf.Olmo3Config(**COMMON, **SLIDING),
    "phi2": lambda: hf.PhiConfig(**NO_HEAD_DIM),
    "phi3": lambda: hf.Phi3Config(**NO_HEAD_DIM, original_max_position_embeddings=64, rope_parameters={**LONGROPE}),
    "gpt-neox": lambda: hf.GPTNeoXConfig(**{key: value for key, value in NO_HEAD_DIM.items() if "key" not in key}),
}
ALL_FAMILIES = FAMILIES | MORE_FAMILIES

# The checkpoints of Gemma and GPT-2, and the small ones of the other families, use the embedding as their head.
TIED = [f"{family}-tied" for family in FAMILIES]


def config_of(name):
    """The configuration for a name in ALL_FAMILIES or TIED."""
    config = ALL_FAMILIES[name.removesuffix("-tied")]()
    config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = name in TIED
    return config


def widened(family):
    """A family's configuration with heads of 64 dimensions, since vLLM's kernels take no narrower ones."""
    settings = (config := ALL_FAMILIES[family]()).to_dict()
    if family == "gpt2":
        return type(config)(**settings | {"n_embd": 256})
    wider = {"hidden_size": 256, "intermediate_size": 128, "moe_intermediate_size": 64, "head_dim": 64}
    wider |= {"linear_key_head_dim": 32, "linear_value_head_dim": 32, "query_pre_attn_scalar": 64}
    settings |= {key: value for key, value in wider.items() if key in settings}
    settings["tie_word_embeddings"] = "gemma" in family
    rope = settings["rope_parameters"]
    rope |= {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": False} if family == "gpt-oss" else {}
    rope |= {key: value * 8 for key, value in rope.items() if key.endswith(("short_factor", "long_factor"))}
    rope |= {"mrope_section": [6, 5, 5]} if "mrope_section" in rope else {}
    return type(config)(**settings)


def tokenizer(template=TEMPLATE):
    """One token a byte. Like Llama 3's and Gemma's, it adds a BOS, and so does its chat template."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({character: index for index, character in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<|bos|>", "<|end|>", "<|turn|>"])
    core.add_tokens(["<think>", "</think>"])
    core.post_processor = processors.TemplateProcessing(single="<|bos|> $A", special_tokens=[("<|bos|>", 256)])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<|bos|>", eos_token="<|end|>", chat_template=template
    )


def save_model(folder, config, seed=0, template=TEMPLATE, std=0.2):
    torch.manual_seed(seed)
    wrapped = config.get_text_config() is not config
    model = (hf.AutoModelForImageTextToText if wrapped else hf.AutoModelForCausalLM).from_config(config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("A_log"):
                parameter.uniform_(-4, -1)  # With the default the recurrent state forgets at once.
            elif name.endswith("sinks"):
                parameter.uniform_(-1, 3)
            elif parameter.ndim == 1:
                parameter.add_(0.3 * torch.randn_like(parameter))  # A gain of one would hide a doubled norm.
            else:
                parameter.normal_(std=std)
        model.get_output_embeddings().weight[VOCABULARY:] *= 50  # Padding rows would win every ranking.
    model.save_pretrained(folder)
    tokenizer(template).save_pretrained(folder)
    return folder


def random_lens(seed=0, layers=range(DEPTH), width=WIDTH):
    generator = torch.Generator().manual_seed(seed)
    return {layer: torch.eye(width) + 0.15 * torch.randn(width, width, generator=generator) for layer in layers}


def save_lens(path, matrices, **more):
    """In the reference layout."""
    width = len(next(iter(matrices.values())))
    torch.save({"J": matrices, "n_prompts": 3, "source_layers": sorted(matrices), "d_model": width} | more, path)
    return path
