"""Where a run's edits act, worked out once and not again at every token."""

from collections.abc import Hashable, Sequence

from ...schemas.edits.interface.edit import Edit
from ...schemas.fields.places import next_switch, switching_tokens

Targets = list[tuple[tuple[int, ...], tuple[int, ...]]]
"""Where an edit acts in one step: pairs of some layers, and the places among the step's tokens that they all edit."""


class EditedRun:
    """What planning a step needs to know of one edited run."""

    def __init__(self, edit: Edit) -> None:
        self.edit, self.guard = edit, edit.guard_size
        self.clean_layers = frozenset({edit.layers[0], *edit.clean_layers})
        """The layers whose clean states it needs: where it branches off, and where its edits read them."""
        self.can_be_captured = all(single.can_be_captured for single in edit.evaluated())
        turn = _turn_of(edit)
        self.parts = [EditPart(part, (turn, order, part.batch_key)) for order, part in enumerate(edit.parts)]


class EditPart:
    """One of the edits that a run applies in order."""

    def __init__(self, edit: Edit, kind: tuple[int, int, Hashable]) -> None:
        self.edit, self.followed = edit, edit.followed
        self.kind = kind
        """Its run's turn, its place in the run, and its batch key. Parts of one kind are applied together."""
        self.targets: Targets = []
        self._places = edit.places
        self.switching_tokens = frozenset().union(*map(switching_tokens, self._places))
        self.valid_for = range(0)
        """The single positions for which `targets` holds too, unless a switching token comes first."""

    def move_to(self, tokens: Sequence[int], start: int, count: int) -> bool:
        """Bring `targets` up to date with a step, and say whether they are as they were."""
        switching, valid_for = self.switching_tokens, self.valid_for
        still_valid = count == 1 and start in valid_for
        if still_valid and (not switching or switching.isdisjoint(tokens[valid_for.start : start + 1])):
            self.valid_for = range(start, valid_for.stop)
            return True
        end = min(next_switch(places, tokens, start) for places in self._places) if count == 1 else start
        self.valid_for = range(start, end)
        layers: dict[tuple[int, ...], list[int]] = {}
        for layer, steps in self.edit.steps(tokens, start, start + count).items():
            layers.setdefault(tuple(steps), []).append(layer)
        before, self.targets = self.targets, [(tuple(alike), steps) for steps, alike in layers.items()]
        return self.targets == before


def _turn_of(edit: Edit) -> int:
    return max((1 + _turn_of(part.followed) for part in edit.parts if part.followed), default=0)
