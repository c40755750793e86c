"""The check before a user's edit first runs, on the clean states of a real prompt.

The engine hands a function a whole prompt, a piece of one or a single token, as the batch happens to lie, and a resumed
job runs it in another process. Neither may show in a result.
"""

from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor

from ....lens.axes import Float
from ....lens.lens import Lens
from ....schemas.edits.interface.edit import Edit
from ....schemas.errors import InputError, RunError, Unusable, quote
from ....schemas.runtime.trials import Trial
from .edit_site import EditSite
from .function_call import Fault, FunctionFault, call_function

_FEWEST_ROWS, _MOST_ROWS, _MOST_NEW_TOKENS = 16, 1024, 32
_ALONE = 12
"""The number of rows, from the first to the last, that are also given by themselves."""
# As a share of a state's norm. A product of many rows rounds otherwise than that of one.
_TOLERANCE = 1e-4
_MOST_FAILURES = 8

ReadStates = Callable[[Sequence[int], Sequence[int]], dict[int, Float[Tensor, "n d"]]]
"""Returns a prompt's clean states at some layers."""


class FunctionChecker:
    """Checks each function once for each of its settings and layers, on the first item for which it works."""

    def __init__(self, lens: Lens, read_states: ReadStates) -> None:
        self._lens, self._read_states = lens, read_states
        self._passed: set[tuple[Any, ...]] = set()
        self._failed: dict[tuple[Any, ...], set[str]] = {}

    def fault_in(self, trial: Trial) -> Fault | None:
        """Return what a function of the trial does wrong for this item. Refuse one that is wrong in itself."""
        for edit in trial.edit.evaluated() if trial.edit else ():
            if call := edit.needs.function:
                setting = call.code, call.arguments
                layers = [layer for layer in edit.layers if (*setting, layer) not in self._passed]
                try:
                    self._check(trial, edit, layers)
                except (FunctionFault, Unusable) as fault:
                    self._count(trial, setting, fault)
                    return fault
                self._passed |= {(*setting, layer) for layer in layers}
        return None

    def _count(self, trial: Trial, setting: tuple[Any, ...], fault: Fault) -> None:
        """End the job if a function fails for item after item."""
        (items := self._failed.setdefault(setting, set())).update([trial.item] * isinstance(fault, FunctionFault))
        if len(items) > _MOST_FAILURES:
            raise RunError(
                f"item {quote(trial.item)} in {trial.key.cell}: {fault} It failed for {_MOST_FAILURES} items before."
            )

    def _check(self, trial: Trial, edit: Edit, layers: list[int]) -> None:
        if not layers:
            return
        call, prompt = edit.needs.function, trial.prompt_ids
        assert call
        length = len(prompt) + min(max(trial.decoding.max_new_tokens - 1, 0), _MOST_NEW_TOKENS)
        chosen = edit.steps([*prompt, *prompt[-1:] * (length - len(prompt))], 0, length).get(layers[0], [length - 1])
        positions = list(islice(cycle(chosen[-_MOST_ROWS:]), max(_FEWEST_ROWS, min(len(chosen), _MOST_ROWS))))
        # The prompt's states stand in for generated ones. A position that comes again has another state each time.
        tokens = [(position - n // len(chosen)) % len(prompt) for n, position in enumerate(positions)]
        again = call.code.load() if call.code.files else None
        for layer, states in self._read_states(prompt, layers).items():
            hidden = states[tokens] * torch.linspace(1, 1.1, len(tokens), device=states.device)[:, None]
            if flaw := self._flaw(edit, layer, hidden, torch.tensor(positions, device=hidden.device), again):
                name = quote(call.code.name)
                raise InputError(f"conditions.{trial.key.condition}: at layer {layer} the function {name} {flaw}")

    def _flaw(self, edit: Edit, layer: int, hidden: Tensor, positions: Tensor, again: Any) -> str | None:
        """`again` is the function from a second run of its source."""
        needs, clean = edit.needs, hidden.roll(1, 0).lerp(hidden, 0.9)  # As after an edit of an earlier layer.

        def result(rows: slice, function: Any = None) -> Tensor:
            def site() -> EditSite:
                return EditSite(needs, self._lens, layer, positions[rows], lambda: clean[rows])

            assert needs.function
            return call_function(needs.function, hidden[rows], site, function)

        def differs(other: Tensor, rows: Any = slice(None)) -> bool:
            size = torch.maximum(hidden[rows].norm(dim=1), whole[rows].norm(dim=1))
            return bool(((other - whole[rows]).norm(dim=1) > _TOLERANCE * size).any())

        whole = result(slice(None))
        if differs(result(slice(None))):
            return (
                "is not repeatable: two calls with the same states gave different results. Keep nothing between "
                "calls, and take random numbers from at.randn, at.rand or at.generator."
            )
        if again and differs(result(slice(None), again)):
            return (
                "is not repeatable: it gave another result when its source was run again, as a worker would. "
                "Seed whatever its file draws at random, and import again any module that you have changed."
            )
        alone = [n * (len(hidden) - 1) // (_ALONE - 1) for n in range(_ALONE)]
        if differs(torch.cat([result(slice(row, row + 1)) for row in alone]), alone):
            return (
                "mixes positions: its result for one position depends on which others are in h. The engine passes "
                "any subset of them, so treat each row of h by itself. Choose rows by at.positions, not by their "
                "place in h, and draw numbers for each with at.randn or at.rand."
            )
        return None
