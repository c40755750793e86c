"""The one adapter between our decode loop and the model families of transformers.

It finds the blocks, the final norm and the head, and prepares what a block takes besides the hidden state. It goes by
what a model has, not by its name, so a new family often just works; `hooked/load_check.py` decides.
"""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from ...lens.axes import Float, Int
from ...lens.cpu.products import plain_linear
from ...lens.lm_head import LMHead
from ...schemas.errors import InputError
from ...schemas.runtime import families
from ..devices import ranks


def unsupported(model: Any, reason: str) -> InputError:
    """Return the error that refuses this model's family."""
    return families.unsupported(model.config, reason)


class ModelAdapter:
    """A model's blocks, embedding and head, under the same names for every family."""

    def __init__(self, model: Any, vocabulary: int) -> None:
        self.model = model
        self.text = model.get_decoder()  # Deeper, in a multimodal wrapper.
        self.config = self.text.config
        self.blocks: nn.ModuleList = self._find("layers", "h")
        norm = self._find("norm", "ln_f", "final_layer_norm", "final_layernorm")
        self.head = LMHead(norm, _plain_head(model.get_output_embeddings(), norm), vocabulary, ranks.share())
        self.device = self.head.weight.device
        if ranks.sharded():
            _gather_embeddings(self.text, model.get_output_embeddings().weight, self.head.weight)
            # transformers 5.19 shards a tied head with the embedding, and Gemma's wrappers then can't call it.
            model.set_output_embeddings(plain_linear(self.head.weight, self.head.bias))

        window = getattr(self.config, "sliding_window", None)
        default = ["sliding_attention" if window else "full_attention"] * len(self.blocks)
        self.layer_types: list[str] = getattr(self.config, "layer_types", None) or default
        self.windows: list[int | None] = [window if kind == "sliding_attention" else None for kind in self.layer_types]
        families.check_layer_types(model.config)
        self.has_experts = bool(families.expert_count(self.config))

        self._rotary = getattr(self.text, "rotary_emb", None)
        rope = getattr(self._rotary, "rope_type", "")
        if self._rotary and rope in ("dynamic", "longrope"):
            # No trial is long enough to change their angles, and looking for one would make every step wait.
            self._rotary.rope_type = "default"
        elif "dynamic" in str(rope) or "longrope" in str(rope):
            raise unsupported(model, f"its rotary embedding, {rope}, would change with the longest row of a batch")
        self._rotary_by_type = bool(self._rotary and "layer_type" in inspect.signature(self._rotary.forward).parameters)
        self.shares_keys = "shared_kv_states" in inspect.signature(self.blocks[0].forward).parameters
        self.takes_padding = True
        """Whether prompts of different lengths may attend in one call."""

    def _find(self, *names: str) -> Any:
        for name in names:
            if isinstance(module := getattr(self.text, name, None), nn.Module):
                return module
        raise unsupported(self.model, f"its decoder has no module named {' or '.join(names)}")

    def logits(self, hidden: Float[Tensor, "rows d"]) -> Float[Tensor, "rows vocabulary"]:
        """Return the model's own logits for last-layer states, with its soft cap, in float32."""
        logits, cap = self.head.logits(hidden).float(), getattr(self.config, "final_logit_softcapping", None)
        # Gemma 3's multimodal wrapper ignores the cap in its text configuration.
        return cap * torch.tanh(logits / cap) if cap and self.model.config.model_type != "gemma3" else logits

    def embed(self, ids: Int[Tensor, " tokens"], positions: Int[Tensor, " tokens"]) -> Float[Tensor, "tokens d"]:
        """Return the first block's input for these tokens."""
        hidden = self.text.get_input_embeddings()(ids)
        return hidden + self.text.wpe(positions) if hasattr(self.text, "wpe") else hidden

    def block_arguments(self, ids: Int[Tensor, " tokens"], positions: Int[Tensor, " tokens"]) -> list[dict[str, Any]]:
        """Return each block's keyword arguments for these tokens, as a batch of one."""
        arguments: list[dict[str, Any]] = [{} for _ in self.blocks]
        if self._rotary:
            like = self.head.weight[:1]
            # Qwen3.5 rotates by time, height and width, which for text are all the position.
            where = positions.expand(3, 1, -1) if hasattr(self._rotary, "mrope_section") else positions[None]
            angles = {
                kind: self._rotary(like, where, *([kind] if self._rotary_by_type else []))
                for kind in set(self.layer_types)
            }
            for block, kind in zip(arguments, self.layer_types, strict=True):
                block["position_embeddings"] = angles[kind]
        if getattr(self.text, "hidden_size_per_layer_input", 0):
            embedded = self.embed(ids, positions)[None]
            inputs = self.text.project_per_layer_inputs(embedded, self.text.get_per_layer_inputs(ids[None], embedded))
            for layer, block in enumerate(arguments):
                block["per_layer_input"] = inputs[:, :, layer]
        return arguments


def _plain_head(head: Any, norm: Any) -> nn.Linear:
    """Return the unembedding as a plain matrix. One that is quantised, or has an adapter, is read by applying it."""
    if type(head) is nn.Linear:
        return head
    like = next(norm.parameters())
    with torch.no_grad():
        identity = torch.eye(len(like), dtype=like.dtype, device=like.device)
        bias = head(torch.zeros_like(identity[:1]))[0]
        weight = torch.cat([(head(rows) - bias).T for rows in identity.split(256)], dim=1)
    return plain_linear(weight, bias if bias.any() else None)


def _gather_embeddings(text: nn.Module, sharded_head: Tensor, head: Tensor) -> None:
    """Give each rank the whole embeddings, in place of its share of the head. Tied ones cost nothing.

    A sharded lookup keeps a mask on the host between its two halves, so a capture that failed there would spoil it.
    """
    for module in text.modules():
        if isinstance(module, nn.Embedding) and (gather := getattr(module.weight, "full_tensor", None)):
            module.weight = nn.Parameter(head if module.weight is sharded_head else gather(), requires_grad=False)
            vars(module).pop("forward", None)  # transformers' wrapper for sharded weights.


def hidden_of(output: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Return the hidden state in a block's output, which is either that or a tuple that starts with it."""
    return output[0] if isinstance(output, tuple) else output
