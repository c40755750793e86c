"""The engine for what J++ needs besides its sums: the clusters, labelled items' states, the experts' weights."""

from collections.abc import Sequence
from typing import Any

import torch

from ...lens.fitting.jpp_clusters import fit_router
from ...lens.fitting.jpp_mixture import Objective, learn_weights
from ...schemas.runtime.lens_trials import GROUP_BYTES, ClusteringTrial, ExpertSetup, LabelledPrompt, MixingTrial
from .plain_forward import read_question, states_of
from .stepwise_engine import Steps, StepwiseEngine, finite


class JppEngine(StepwiseEngine[ExpertSetup]):
    """The `Engine` for the stages of a J++ fit that sum no Jacobians."""

    def _run(self, trials: Sequence[ClusteringTrial | LabelledPrompt | MixingTrial]) -> Steps[dict[str, Any]]:
        """Return the outputs by item."""
        adapter, outputs = self._adapter, dict[str, Any]()
        for trial in trials:
            match trial:
                case ClusteringTrial():
                    outputs[trial.item] = yield from self._cluster(trial)
                case LabelledPrompt():
                    token, states = read_question(adapter, trial, self._setup.layers)
                    outputs[trial.item] = token, states.cpu().numpy()
                case MixingTrial():
                    transported = torch.tensor(self._matrices[trial.layer], device=adapter.device)
                    objective = Objective(adapter.head, transported, trial.pairs, self._setup.masked, trial.k)
                    outputs[trial.item] = yield from learn_weights(objective, adapter.device)
            yield None
        return outputs

    def _cluster(self, trial: ClusteringTrial) -> Steps[dict[int, Any]]:
        """Fit a router for each layer.

        The passages are read again for each group of layers whose states fit in memory.
        """
        adapter, layers, routers = self._adapter, self._setup.layers, {}
        size = max(GROUP_BYTES // (trial.work * adapter.head.weight[0].nbytes), 1)
        for group in (layers[at : at + size] for at in range(0, len(layers), size)):
            passages = []
            for ids in trial.passages:
                states = states_of(adapter, ids[:-1], group)[:, trial.skip_first :]
                passages.append(finite(states, trial.item, "a state").cpu())
                yield len(ids) * len(group) // len(layers)
            for index, layer in enumerate(group):
                states = torch.cat([passage[index] for passage in passages])
                routers[layer] = fit_router(states, trial.count, trial.dimensions, trial.seed, adapter.device).numpy()
                yield None
        return routers
