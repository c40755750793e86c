"""The R-lens's three backward rules (Blank, Bhatia and Nanda, 2026). No forward value changes.

    norm      y = g ⊙ x · sg(r)          the slope is r·g, with r the reciprocal of x's root mean square
    identity  act(z) = z · sg(φ(z))      the slope is act(z) / z, which tends to ½ at 0 for SiLU and GELU alike
    half      p = act(z) ⊙ u             each factor gets half its gradient

Attention, the norms inside it and the residual additions keep their ordinary gradients. Each rule is a forward hook
that passes the module's own output on, with another slope, at the cost of one elementwise product in the backward pass.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..lm_head import norm_gain

_BEFORE = ("input_layernorm", "post_attention_layernorm")
_AROUND = (*_BEFORE, "pre_feedforward_layernorm", "post_feedforward_layernorm")
# By the text model's type. Norms go by their role, because those of queries and keys are of the same class.
# Mistral's and Phi-3's blocks are Llama's in all that the rules touch, and OLMo 2's are OLMo 3's.
PUBLISHED_NORMS = {
    **dict.fromkeys(["llama", "mistral", "phi3", "qwen2", "qwen3", "qwen3_5_text"], _BEFORE),
    **dict.fromkeys(["gemma2", "gemma3_text", "gemma4_text"], _AROUND),
    **dict.fromkeys(["olmo2", "olmo3"], ("post_attention_layernorm", "post_feedforward_layernorm")),
}
# Ours: LayerNorm keeps its subtraction of the mean, and an MLP without a gate has nothing to halve.
EXTENDED_NORMS = {"gpt2": ("ln_1", "ln_2"), "gpt_neox": _BEFORE, "phi": ("input_layernorm",)}
_ACTIVATIONS = "act_fn", "activation_fn", "act"


class RelevanceRules:
    """The hooks that give a model's blocks the R-lens's backward pass."""

    def __init__(self, blocks: Iterable[Any], family: str) -> None:
        self._hooks: list[tuple[nn.Module, Callable[..., Tensor]]] = []
        for block in blocks:
            for name in (PUBLISHED_NORMS | EXTENDED_NORMS)[family]:
                norm = getattr(block, name)
                gain = norm_gain(norm, len(norm.weight), norm.weight.device).detach()
                self._hooks.append((norm, partial(_norm_rule, gain)))
            activation = next(getattr(block.mlp, name) for name in _ACTIVATIONS if hasattr(block.mlp, name))
            self._hooks.append((activation, _identity_rule))
            if family in PUBLISHED_NORMS:
                self._hooks.append((block.mlp, _half_rule))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Hold the hooks in place for a `with` block. The graph of a forward pass inside it keeps the rules."""
        with ExitStack() as hooks:
            for module, rule in self._hooks:
                hooks.enter_context(module.register_forward_hook(rule))
            yield


class _WithSlope(torch.autograd.Function):
    """Gives `value`, whose gradient with respect to `source` is taken to be `slope`."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, value: Tensor, slope: Tensor | float) -> Tensor:
        ctx.slope = slope
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.slope, None, None


def _norm_rule(gain: Tensor, norm: Any, arguments: tuple[Tensor], output: Tensor) -> Tensor:
    (x,) = arguments
    if isinstance(norm, nn.LayerNorm):
        x = x - x.mean(-1, keepdim=True)
    epsilon = norm.eps if hasattr(norm, "eps") else norm.variance_epsilon
    slope = gain * (x.detach().float().square().mean(-1, keepdim=True) + epsilon).rsqrt()
    return _WithSlope.apply(x, output.detach(), slope.to(x.dtype))


def _identity_rule(activation: nn.Module, arguments: tuple[Tensor], output: Tensor) -> Tensor:
    (z,), value = arguments, output.detach()
    return _WithSlope.apply(z, value, torch.where(z == 0, 0.5, value / z.detach()))


def _half_rule(mlp: nn.Module, arguments: tuple[Tensor], output: Tensor) -> Tensor:
    """Halve an MLP's gradient. All of it passes through the product, so this can be done at the narrower output."""
    return _WithSlope.apply(output, output.detach(), 0.5)
