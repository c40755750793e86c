"""The engine of an assessment: the ranks of labelled words under each lens, and each lens's measures on text.

The lenses together may be larger than the model, so a matrix is on the device only while it is used.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...lens import band_statistics
from ...lens.decomposition import Dictionary, decompose, occupancy
from ...lens.projection import orthonormalise
from ...lens.template_lens import cosines
from ...schemas.runtime.lens_trials import AssessmentRow, AssessSetup, LabelledPrompt, MeasureTrial
from ..model.model_adapter import hidden_of
from .plain_forward import read_question, states_of
from .stepwise_engine import Steps, StepwiseEngine, TrialFailed, finite


class AssessEngine(StepwiseEngine[AssessSetup]):
    """The `Engine` that answers an assessment's questions and takes its measures."""

    def _run(self, trials: Sequence[Any]) -> Steps[dict[str, Any]]:
        """Return the outputs by item. A unit holds questions alone, or measures alone."""
        if isinstance(trials[0], LabelledPrompt):
            return (yield from self._rank(trials))
        outputs = {}
        for trial in trials:
            outputs[trial.item] = yield from getattr(self, f"_{trial.kind}")(trial)
            finite(torch.tensor([measured.value for measured in outputs[trial.item]]), trial.item, "a value")
        return outputs

    def _matrix(self, lens: str, layer: int) -> Tensor:
        stored, device = self._matrices.get(layer, {}), self._adapter.device
        if lens in stored:
            return torch.tensor(stored[lens], device=device)
        return torch.eye(self._adapter.head.weight.shape[1], device=device)

    def _directing(self, lens: str, layer: int) -> Tensor:
        """Return the matrix that takes a row of the unembedding to its lens direction."""
        matrix, (fold_gain, _) = self._matrix(lens, layer), self._setup.lenses[lens]
        return self._adapter.head.gain[:, None] * matrix if fold_gain else matrix

    def _logits(self, states: Tensor, matrix: Tensor, items: Sequence[str]) -> Tensor:
        """Read states through a lens's matrix. `items` says which item to blame for each row."""
        moved = states.to(matrix) @ matrix.T
        # A squared norm that overflows would be normalised to zeros, and every word would tie for rank 1.
        if not (sound := moved.square().sum(1).isfinite() & moved.any(1)).all():
            item = items[int(sound.int().argmin())]
            raise TrialFailed(item, "a lens takes its state to zero, or beyond float32. Check the lens.")
        return self._adapter.head.logits(moved).float()

    @cached_property
    def _mask(self) -> Tensor:
        mask = torch.zeros(self._adapter.head.vocabulary, device=self._adapter.device)
        mask[list(self._setup.masked)] = -torch.inf
        return mask

    def _ranked(self, lens: str, layer: int, states: Tensor, questions: Sequence[LabelledPrompt]) -> Tensor:
        """Return the scores that recall ranks: those of tokens, or in an assessment of templates those of phrases."""
        setup, matrix, items = self._setup, self._matrix(lens, layer), [question.item for question in questions]
        if not setup.templates:
            return self._logits(states, matrix, items) + self._mask
        if lens in setup.templates:
            scores = cosines(states.to(matrix), matrix)
        else:
            firsts = torch.tensor(setup.first_tokens)[[int(question.unspaced) for question in questions]]
            scores = self._logits(states, matrix, items).gather(1, firsts.to(matrix.device))
        # Phrases with one first token tie, and to rank them all first would flatter the lens.
        return -scores.argsort(dim=1, descending=True, stable=True).argsort(1)

    def _rank(self, questions: Sequence[LabelledPrompt]) -> Steps[dict[str, Any]]:
        """Return each question's greedy token, and its ranks by lens, word and layer."""
        setup, device, by_question, outputs = self._setup, self._adapter.device, [], dict[str, Any]()
        for question in questions:
            token, states = read_question(self._adapter, question, setup.layers)
            outputs[question.item] = {"token": token, "ranks": {}}
            by_question.append(states)
            yield None
        states = torch.stack(by_question, 1)
        words = [word for question in questions for word in question.words]
        sizes, longest = [len(question.words) for question in questions], max(map(len, words))
        spellings = torch.tensor([(word * longest)[:longest] for word in words], device=device).split(sizes)
        for lens in setup.lenses:
            ranks = []
            for layer, at_layer in zip(setup.layers, states, strict=True):
                logits = self._ranked(lens, layer, at_layer, questions)
                above = (row > row[ids].amax(1, keepdim=True) for row, ids in zip(logits, spellings, strict=True))
                ranks.append(1 + torch.cat([higher.sum(1, dtype=torch.int32) for higher in above]))
                yield None
            for question, by_word in zip(questions, torch.stack(ranks, 1).split(sizes), strict=True):
                outputs[question.item]["ranks"][lens] = by_word.tolist()
        return outputs

    @cached_property
    def _text(self) -> list[tuple[Tensor, Tensor]]:
        """For each passage read so far: its states at the valid positions in main memory, and the model's tokens."""
        return []

    def _read_text(self, layer: int, item: str) -> Steps[list[Tensor]]:
        """Return each passage's states at this layer, where -1 is the last block."""
        adapter, setup = self._adapter, self._setup
        layers = [*setup.layers, len(adapter.blocks) - 1]
        for ids in setup.passages[len(self._text) :]:
            states = finite(states_of(adapter, ids[:-1], layers)[:, setup.skip_first :], item, "a state")
            self._text.append((states.cpu(), adapter.head.logits(states[-1]).argmax(1)))
            yield None
        return [states[-1 if layer < 0 else layers.index(layer)] for states, _ in self._text]

    def _curves(self, trial: MeasureTrial) -> Steps[list[AssessmentRow]]:
        passages = yield from self._read_text(trial.layer, trial.item)
        matrix, kurtoses, agreed, tops = self._matrix(trial.lens, trial.layer), [], [], []
        for states, (_, tokens) in zip(passages, self._text, strict=True):
            logits = self._logits(states, matrix, [trial.item] * len(states))
            kurtoses.append(band_statistics.excess_kurtosis(logits))
            agreed.append((logits > logits.gather(1, tokens[:, None])).sum(1, dtype=torch.int32) < self._setup.k)
            tops.append(logits.argmax(1).tolist())
            yield None
        autocorrelation = band_statistics.autocorrelation(tops)
        values = {"next_token": _mean(agreed), "kurtosis": _mean(kurtoses), "autocorrelation": autocorrelation}
        return [AssessmentRow(name, "", trial.layer, value, sum(map(len, tops))) for name, value in values.items()]

    @cached_property
    def _root(self) -> Tensor:
        head = self._adapter.head
        return band_statistics.covariance_root(head.weight[: head.vocabulary])

    def _geometry(self, trial: MeasureTrial) -> Steps[list[AssessmentRow]]:
        layers, tokens, values, kernels = self._setup.layers, self._adapter.head.vocabulary, [], []
        for layer in layers:
            kernel = band_statistics.similarities(self._root, self._directing(trial.lens, layer))
            values.append(AssessmentRow("dimensions", "", layer, band_statistics.dimension_share(kernel), tokens))
            kernels.append(kernel.cpu())
            yield None
        alike = torch.zeros(len(layers), len(layers), dtype=torch.float64)
        for rows in zip(*(kernel.split(64) for kernel in kernels), strict=True):
            flat = torch.stack(rows).flatten(1).double()
            alike += flat @ flat.T
            yield None
        for layer, row in zip(layers, alike.tolist(), strict=True):
            for other, cka in zip(layers, row, strict=True):
                values.append(AssessmentRow("cka", str(other), layer, cka, tokens))
        return values

    def _damage(self, trial: MeasureTrial) -> Steps[list[AssessmentRow]]:
        """Measure the harm of deleting random words' directions, as `ablate` does: jointly, and at every position."""
        adapter, setup, head = self._adapter, self._setup, self._adapter.head
        passages = yield from self._read_text(-1, trial.item)
        _, centre = setup.lenses[trial.lens]
        rows = head.weight[torch.tensor(setup.damage_words)].float() - head.mean_row * centre
        bases = {layer: orthonormalise(rows @ self._directing(trial.lens, layer)) for layer in setup.damage_layers}
        divergences, changed = [], []
        for index, (ids, clean) in enumerate(zip(setup.passages, passages, strict=True)):
            with ExitStack() as hooks:
                for layer, basis in bases.items():
                    hooks.enter_context(adapter.blocks[layer].register_forward_hook(partial(_delete, basis[index])))
                edited = states_of(adapter, ids[:-1], [len(adapter.blocks) - 1])[0, setup.skip_first :]
            before, after = (adapter.logits(states.to(adapter.device)).log_softmax(1) for states in (clean, edited))
            divergences.append(functional.kl_div(after, before, reduction="none", log_target=True).sum(1))
            changed.append(before.argmax(1) != after.argmax(1))
            yield None
        values = {"damage_kl": _mean(divergences), "damage_top1": _mean(changed)}
        return [AssessmentRow(name, "", -1, value, sum(map(len, changed))) for name, value in values.items()]

    @cached_property
    def _random_dictionary(self) -> Dictionary:
        head, generator = self._adapter.head, torch.Generator().manual_seed(self._setup.seed)
        rows = torch.empty_like(head.weight[: head.vocabulary])
        for chunk in rows.split(8192):
            chunk.copy_(torch.randn(chunk.shape, generator=generator))
        return Dictionary(rows)

    @cached_property
    def _controls(self) -> dict[int, Tensor]:
        """What the random dictionary explains, by layer. It serves every lens."""
        return {}

    def _decomposition(self, trial: MeasureTrial) -> Steps[list[AssessmentRow]]:
        setup, head, layer = self._setup, self._adapter.head, trial.layer
        states = torch.cat((yield from self._read_text(layer, trial.item)))
        count = min(setup.positions, len(states))
        states = states[torch.arange(count) * len(states) // count].to(self._adapter.device)
        if layer not in self._controls:
            self._controls[layer] = decompose(states, self._random_dictionary, setup.terms).explained
            yield None
        _, centre = setup.lenses[trial.lens]
        dictionary = Dictionary(head.weight[: head.vocabulary], self._directing(trial.lens, layer), centre)
        explained, control = decompose(states, dictionary, setup.terms).explained, self._controls[layer]
        terms = occupancy(explained, control)
        values = {
            "occupancy": terms,
            "variance_explained": explained[:, -1],
            "variance_explained_random": control[:, -1],
            "variance_excess": functional.pad(explained - control, (1, 0)).gather(1, terms[:, None]),
        }
        return [AssessmentRow(name, "", layer, _mean([by_state]), count) for name, by_state in values.items()]


def _delete(basis: Tensor, block: Any, arguments: Any, output: Any) -> Any:
    hidden = hidden_of(output)
    basis = basis.to(hidden.device)
    edited = (hidden.float() - hidden.float() @ basis.T @ basis).to(hidden.dtype)
    return (edited, *output[1:]) if isinstance(output, tuple) else edited


def _mean(parts: Sequence[Tensor]) -> float:
    return float(torch.cat(list(parts)).double().mean())
