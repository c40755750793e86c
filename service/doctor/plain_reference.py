"""How far an engine's outputs are from those of the plain transformers model.

The plain model runs on the CPU in float32, with forward hooks and no cache, so it shares no kernel with a card. It
reads the tokens that the engine wrote: two texts that were each free to choose would part at the first near tie.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from ...lens.noise import unit_noise
from ...schemas.edits.ablate import Ablate
from ...schemas.edits.ablate_top import AblateTop
from ...schemas.edits.interface.edit import Edit
from ...schemas.edits.matched_random import MatchedRandom
from ...schemas.errors import RunError
from ...schemas.runtime.trials import Generation, Trial
from .tiny_model import TinyModel

TOLERANCE = {"float32": 1e-3, "bfloat16": 0.2}
"""How far a log-probability may be off. On a CPU, rounding moves one by 5e-6 or 0.04, and a wrong lens by about 2."""
_SHARE_TOLERANCE = 0.1


@dataclass
class _PlainRun:
    """What one forward pass of the plain model gave."""

    logits: Tensor = field(init=False)
    margins: Tensor
    """At each position, how near a choice of tokens to ablate came to a tie, in logits."""
    sizes: dict[int, Tensor] = field(default_factory=dict)
    """By layer, the norm of the edit at each position."""
    shares: list[Tensor] = field(default_factory=list)


class PlainReference:
    """The tiny model in plain transformers, with edits of its own that share no mathematics with the engine's.

    Only the random directions of a control come from the same code.
    """

    def __init__(self, tiny: TinyModel) -> None:
        folder = tiny.source.folder
        self._model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
        self._matrices = {layer: torch.tensor(matrix) for layer, matrix in tiny.matrices.items()}
        self._tolerance = TOLERANCE[tiny.source.dtype]

    def compare(self, trials: Sequence[Trial], outputs: Sequence[Generation]) -> float:
        """Return the largest difference in a log-probability. Raise `RunError` if it is more than rounding explains."""
        if [(out.key, len(out.token_ids)) for out in outputs] != [(t.key, t.decoding.max_new_tokens) for t in trials]:
            raise RunError("it did not write the tokens that each trial asked for")
        differences = [self._difference(trial, output) for trial, output in zip(trials, outputs, strict=True)]
        pairs = zip(trials, differences, strict=True)
        largest = float(torch.tensor(differences).max())  # Python's max would pass over a NaN.
        if wrong := dict.fromkeys(trial.key.condition for trial, found in pairs if not found <= self._tolerance):
            raise RunError(
                f"it differs from the plain model by {largest:.2g}, where {self._tolerance} is allowed, "
                f"in these conditions: {', '.join(wrong)}"
            )
        for trial, output in zip(trials, outputs, strict=True):
            self._check_edit_share(trial, output)
        return largest

    def _difference(self, trial: Trial, output: Generation) -> float:
        """Return the most by which a written token falls short of the likeliest, or a candidate's score is off.

        Positions are left out where rounding could have changed which tokens were ablated.
        """
        run, first = self._run(trial.prompt_ids + output.token_ids[:-1], trial.edit), len(trial.prompt_ids) - 1
        logprobs = run.logits[first:].log_softmax(1)
        differences = logprobs.amax(1) - logprobs[range(len(logprobs)), list(output.token_ids)]
        if trial.candidates:
            if not (output.recordings and output.recordings.scores):
                raise RunError(f"it returned no scores in the condition {trial.key.condition}")
            errors = torch.tensor(output.recordings.scores.logprobs) - logprobs[0, list(trial.candidates)]
            differences[0] = torch.maximum(differences[0], errors.abs().max())
        return float((differences * (run.margins[first:] >= self._tolerance / 2)).max())  # A NaN stays one.

    def _check_edit_share(self, trial: Trial, output: Generation) -> None:
        shares = self._run(trial.prompt_ids + output.token_ids[:-1], trial.edit).shares
        expected = float(torch.stack(shares).mean()) if shares else 0.0
        if not abs(output.edit_share - expected) <= _SHARE_TOLERANCE * expected:
            raise RunError(
                f"in the condition {trial.key.condition} it changed {output.edit_share:.1%} of the hidden state, "
                f"and the plain model {expected:.1%}"
            )

    @torch.no_grad()
    def _run(self, ids: tuple[int, ...], edit: Edit | None) -> _PlainRun:
        run = _PlainRun(torch.full((len(ids),), torch.inf))
        with ExitStack() as hooks:
            if edit:
                earlier, blocks = self._run(ids, edit.followed), self._model.get_decoder().layers
                for n in edit.layers:
                    hooks.enter_context(blocks[n].register_forward_hook(partial(self._apply, edit, n, earlier, run)))
            run.logits = self._model(torch.tensor([ids]), use_cache=False).logits[0]
        return run

    def _apply(
        self, edit: Edit, layer: int, earlier: _PlainRun, run: _PlainRun, _block: Any, _inputs: Any, output: Tensor
    ) -> Tensor:
        """Edit every position, as a forward hook. `earlier` is the run that a control matches, else the clean run."""
        hidden = output[0]
        if isinstance(edit, MatchedRandom):
            positions = torch.arange(len(hidden))
            noise = unit_noise(torch.full_like(positions, edit.noise_key), layer, positions, hidden.shape[1])
            removed = earlier.sizes[layer][:, None] * noise
        elif isinstance(edit, AblateTop):
            likeliest = earlier.logits.topk(edit.guard + 1)
            scores = self._model.lm_head(self._model.get_decoder().norm(hidden @ self._matrices[layer].T))
            best = scores.scatter(1, likeliest.indices[:, :-1], -torch.inf).topk(edit.k + 1)
            guard_gap, lens_gap = (top.values[:, -2] - top.values[:, -1] for top in (likeliest, best))
            # A tie for the guard's last place matters only if the lens could choose one of its two tokens.
            out_of_reach = best.values[:, -2] - scores.gather(1, likeliest.indices[:, -2:]).amax(1)
            run.margins = lens_gap.minimum(guard_gap.maximum(out_of_reach))
            removed = self._projection(hidden, layer, best.indices[:, :-1])
        else:
            assert isinstance(edit, Ablate)
            removed = self._projection(hidden, layer, torch.tensor([edit.tokens]))
        run.sizes[layer] = removed.norm(dim=1)
        run.shares.append(run.sizes[layer] / hidden.norm(dim=1))
        return output - removed

    def _projection(self, hidden: Tensor, layer: int, tokens: Tensor) -> Tensor:
        """Project each hidden state on the span of its tokens' lens directions."""
        columns = (self._model.lm_head.weight[tokens] @ self._matrices[layer]).mT
        return (columns @ (torch.linalg.pinv(columns) @ hidden[:, :, None]))[:, :, 0]
