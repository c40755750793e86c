"""The engine of a fit: it sums the Jacobians of a unit's passages, in main memory."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...lens.cpu.products import product
from ...lens.fitting.jacobian import SAVED_PER_DIMENSION, jacobian_rows
from ...lens.fitting.jpp_clusters import route
from ...lens.fitting.relevance import RelevanceRules
from ...schemas.runtime.hardware import Site
from ...schemas.runtime.lens_trials import FitSetup, JacobianSums, Passage
from ..devices.memory import can_halve, limits_for
from ..model.model_adapter import ModelAdapter
from .plain_forward import block_outputs, cache_after, states_of
from .stepwise_engine import Steps, StepwiseEngine, TrialFailed, finite


class FitEngine(StepwiseEngine[FitSetup]):
    """The `Engine` that turns passages into sums of Jacobians, by layer and cluster."""

    def __init__(self, adapter: ModelAdapter, setup: FitSetup, routers: Mapping[int, Any], site: Site) -> None:
        super().__init__(adapter, setup, routers, site)
        family = adapter.config.model_type
        self._rules = RelevanceRules(adapter.blocks, family).applied if setup.relevance else nullcontext
        weight, limits = adapter.head.weight, limits_for(adapter.model, site)
        plain = weight.is_cpu and weight.dtype == torch.float32 and site.ranks == 1
        self._kernels = _OneDnnBackward if plain and torch.backends.mkldnn.is_available() else nullcontext
        self._positions = limits.step_tokens
        """The most positions in one backward pass."""
        self._room = limits.cache_bytes * site.placement.devices // (SAVED_PER_DIMENSION * weight[0].nbytes)
        """The most positions times blocks whose activations fit in memory."""

    def _run(self, trials: Sequence[Passage]) -> Steps[dict[int, JacobianSums]]:
        layers, width = trials[0].layers, self._adapter.head.weight.shape[1]
        clusters = len(self._matrices[layers[0]]) if self._matrices else 1
        jacobians = torch.zeros(len(layers), clusters, width, width)
        weights = torch.zeros(len(layers), clusters, dtype=torch.float64)
        squares = torch.zeros(len(layers), dtype=torch.float64)
        for passage in trials:
            shares = self._shares(passage)
            counts = shares.double().sum(2).round()
            squares += (yield from self._add(jacobians, passage, shares)) / counts.sum(1)
            weights += counts
        return dict(zip(layers, map(JacobianSums, jacobians.numpy(), weights.tolist(), squares.tolist()), strict=True))

    def _shares(self, passage: Passage) -> Tensor:
        """Return each valid position's weight in each cluster's sum, by layer."""
        skip, layers = self._setup.skip_first, passage.layers
        if not self._matrices:
            valid = len(passage.token_ids) - 1 - skip
            return torch.full((len(layers), 1, valid), 1 / valid)
        states = states_of(self._adapter, passage.token_ids[:-1], layers)[:, skip:].cpu()
        routers = [torch.tensor(self._matrices[layer]) for layer in layers]
        return functional.one_hot(torch.stack(list(map(route, routers, states))), len(routers[0])).mT.float()

    def _add(self, jacobians: Tensor, passage: Passage, shares: Tensor) -> Steps[Tensor]:
        """Add a passage to `jacobians`, one backward pass a step.

        Return the squared norm of all that it added, by layer.
        """
        width, valid, done = jacobians.shape[-1], shares.shape[2], 0
        squares = torch.zeros(len(shares), dtype=torch.float64)
        model, by_layer = partial(self._outputs, passage), dict(zip(passage.layers, shares, strict=True))
        while done < width:
            positions = min(self._positions, self._room // (len(self._adapter.blocks) - passage.layers[0]))
            copies = min(max(positions // valid, 1), width)
            try:
                for rows in jacobian_rows(model, by_layer, self._setup.target, copies, done):
                    squares += finite(rows.sum(1).double().square().sum((1, 2)), passage.item, "its Jacobian")
                    jacobians[:, :, done : done + copies] += rows
                    before, done = done, min(done + copies, width)
                    yield passage.work * done // width - passage.work * before // width
            except RuntimeError as error:
                if not can_halve(error):
                    raise
                if copies == 1:
                    raise TrialFailed(passage.item, "it does not fit in memory even alone. Lower max_tokens.") from None
                self._positions = copies // 2 * valid
        return squares

    def _outputs(self, passage: Passage, copies: int, layers: Sequence[int]) -> dict[int, Tensor]:
        """Return these layers' outputs, for copies of a passage.

        The skipped positions go ahead into a cache, so that no backward pass spends anything on them.
        """
        adapter, skip, cache = self._adapter, self._setup.skip_first, None
        ids = torch.tensor(passage.token_ids[:-1], device=adapter.device).expand(copies, -1)
        # A recurrent layer writes its cache in place, which a graph does not survive.
        if skip and "linear_attention" not in adapter.layer_types:
            cache, ids = cache_after(adapter, ids[:, :skip]), ids[:, skip:]
        with torch.enable_grad(), self._rules(), self._kernels():
            return block_outputs(adapter, ids, layers, cache)


class _OneDnnBackward(TorchFunctionMode):
    """Sends the backward pass of linear layers to oneDNN.

    That pass is nearly all of a fit, and on some CPUs oneDNN's is much the faster.
    """

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is functional.linear and not kwargs and args[0].requires_grad:
            return _Linear.apply(*args)
        return function(*args, **(kwargs or {}))


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        ctx.weight = weight
        return functional.linear(hidden, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return product(gradient, ctx.weight.T), None, None
