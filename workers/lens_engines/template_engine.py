"""The engine of a template lens's fit: it sums the states at the ends of a unit's texts, in main memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...lens.axes import Float
from ...schemas.runtime.hardware import Site
from ...schemas.runtime.lens_trials import PhraseText, StateSums, TemplateSetup
from ..devices.memory import can_halve, limits_for
from ..model.model_adapter import ModelAdapter
from .plain_forward import block_outputs
from .stepwise_engine import Steps, StepwiseEngine, TrialFailed, finite

# Each addition passes over all the sums, so states wait until there are this many.
_TEXTS_IN_AN_ADDITION = 256


class TemplateEngine(StepwiseEngine[TemplateSetup]):
    """The `Engine` that turns texts into sums of states, by layer and phrase."""

    def __init__(self, adapter: ModelAdapter, setup: TemplateSetup, matrices: Mapping[int, Any], site: Site) -> None:
        super().__init__(adapter, setup, matrices, site)
        self._positions = limits_for(adapter.model, site).step_tokens
        """The most positions in one forward pass."""

    def _run(self, trials: Sequence[PhraseText]) -> Steps[dict[int, StateSums]]:
        layers, width = trials[0].layers, self._adapter.head.weight.shape[1]
        rows = {phrase: row for row, phrase in enumerate(dict.fromkeys(text.phrase for text in trials))}
        sums = torch.zeros(len(layers), len(rows), width, dtype=torch.float64)
        products = torch.zeros(len(layers), width, width, dtype=torch.float64)
        longest_first = sorted(trials, key=lambda text: -len(text.token_ids))
        for at in range(0, len(trials), _TEXTS_IN_AN_ADDITION):
            texts = longest_first[at : at + _TEXTS_IN_AN_ADDITION]
            states = (yield from self._last_states(texts)).double()
            sums.index_add_(1, torch.tensor([rows[text.phrase] for text in texts]), states)
            products.baddbmm_(states.mT, states)
        return {layer: StateSums([*rows], sums[n].numpy(), products[n].numpy()) for n, layer in enumerate(layers)}

    def _last_states(self, texts: Sequence[PhraseText]) -> Steps[Float[Tensor, "layers texts d"]]:
        """Read texts, the longest first, one batch a step."""
        found: list[Tensor] = []
        while left := texts[len(found) :]:
            batch = left[: max(self._positions // len(left[0].token_ids), 1)]
            try:
                states = self._read(batch)
            except RuntimeError as error:
                if not can_halve(error):
                    raise
                if len(batch) == 1:
                    raise TrialFailed(
                        batch[0].item, "it does not fit in memory even alone. Lower max_tokens."
                    ) from None
                self._positions = len(batch) // 2 * len(batch[0].token_ids)
                continue
            found += [finite(state, text.item, "its state") for text, state in zip(batch, states, strict=True)]
            yield sum(text.work for text in batch)
        return torch.stack(found, dim=1)

    @torch.no_grad()
    def _read(self, batch: Sequence[PhraseText]) -> Float[Tensor, "texts layers d"]:
        # The padding comes after each text, where none of its tokens can see it.
        ids = pad_sequence([torch.tensor(text.token_ids) for text in batch], batch_first=True)
        ends = range(len(batch)), [len(text.token_ids) - 1 for text in batch]
        outputs = block_outputs(self._adapter, ids.to(self._adapter.device), batch[0].layers)
        return torch.stack([outputs[layer][ends].cpu() for layer in batch[0].layers], dim=1)
