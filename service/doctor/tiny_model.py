"""The tiny random model, lens and trials of `jsvc doctor --run`. They are made on the spot, and always the same."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from ...schemas.edits.ablate import Ablate
from ...schemas.edits.ablate_top import AblateTop
from ...schemas.edits.interface.edit import Edit
from ...schemas.edits.matched_random import MatchedRandom
from ...schemas.runtime.trials import Decoding, Key, ModelSource, Trial

# Fused attention kernels, and vLLM's, take only some head sizes. A pair of ranks must divide the counts of heads.
_LAYERS, _HEADS, _HEAD_SIZE, _VOCABULARY = 4, 4, 64, 256
_WIDTH = _HEADS * _HEAD_SIZE
_PROMPT_LENGTHS, _NEW_TOKENS = (3, 9, 20, 37, 70), 24
LONGEST_TRIAL = 128


@dataclass(frozen=True)
class TinyModel:
    """A saved random model, and a random lens for it."""

    source: ModelSource
    matrices: dict[int, Any]
    """The lens, as an array for each layer."""


def make_tiny_model(folder: Path, dtype: str) -> TinyModel:
    """Save a Qwen3 with random weights and a tokenizer of bytes in the folder, and make a random lens for it."""
    transformers.utils.logging.disable_progress_bar()
    config = transformers.Qwen3Config(
        vocab_size=_VOCABULARY,
        hidden_size=_WIDTH,
        intermediate_size=2 * _WIDTH,
        num_hidden_layers=_LAYERS,
        num_attention_heads=_HEADS,
        num_key_value_heads=_HEADS // 2,
        head_dim=_HEAD_SIZE,
        max_position_embeddings=LONGEST_TRIAL,
        tie_word_embeddings=False,
    )
    model, generator = transformers.AutoModelForCausalLM.from_config(config), torch.Generator().manual_seed(0)
    # With transformers' own small weights, every token would be about as likely as any other, and no fault would show.
    for name, parameter in model.requires_grad_(False).named_parameters():
        if parameter.ndim == 1:
            parameter.normal_(1, 0.2, generator=generator)
        else:
            parameter.normal_(0, 1 if "embed" in name else parameter.shape[1] ** -0.5, generator=generator)
    model.to(getattr(torch, dtype)).save_pretrained(folder)

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({character: token for token, character in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)

    lens = torch.eye(_WIDTH) + torch.randn(_LAYERS, _WIDTH, _WIDTH, generator=generator) * _WIDTH**-0.5
    return TinyModel(ModelSource("tiny", str(folder), dtype, _VOCABULARY), dict(enumerate(lens.numpy())))


def tiny_trials(edited: bool) -> tuple[Trial, ...]:
    """Return greedy trials of unequal lengths: clean ones, and with `edited` three edits of each, with all scores.

    None records a readout, as a step that does is never captured as a graph.
    """
    arms: dict[str, Edit | None] = {"clean": None}
    if edited:
        everywhere = ((0, LONGEST_TRIAL),)
        ablation = Ablate((1, 2), everywhere, tuple(range(0, _VOCABULARY, 11)))  # On both halves of a pipeline.
        arms |= {
            "ablate": ablation,
            "matched_random": MatchedRandom(ablation, "applied", noise_key=1),
            # Rounding may settle a near tie either way. At the last layer that changes no other position.
            "ablate_top": AblateTop((_LAYERS - 1,), everywhere, k=2, guard=2),
        }
    generator, scored = torch.Generator().manual_seed(0), tuple(range(_VOCABULARY)) if edited else ()
    prompts = [tuple(torch.randint(_VOCABULARY, (length,), generator=generator).tolist()) for length in _PROMPT_LENGTHS]
    return tuple(
        Trial(Key(str(index), "raw", name), prompt, Decoding(_NEW_TOKENS - index), edit, candidates=scored)
        for index, prompt in enumerate(prompts)
        for name, edit in arms.items()
    )
