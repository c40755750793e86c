"""`edit: python` has a user's function make the new states: h ← function(h, at, **with).

The engine calls it for one trial at a time. `workers/hooked/user_functions/` has what it gets, and its checks.
"""

import json
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ..functions.function_spec import CallSpec
from ..functions.user_code import UserCode
from .interface import Change, EditContext, Needs, Placed, PlacedSpec, Resolver, UserCall

_RANDOM = ("generator", "rand", "randn")


@dataclass(frozen=True)
class PythonEdit(Placed):
    """Replace each state by what a user's function makes of it. It carries only what the source may read of `at`."""

    edit = "python"
    code: UserCode
    arguments: str = "{}"
    """As JSON, like `item`."""
    item: str | None = None
    random_key: int | None = None
    clean: bool = False
    lens: bool = False

    @property
    def needs(self) -> Needs:
        call = UserCall(self.code, self.arguments, self.item, self.random_key)
        return Needs(lens=self.lens, clean_states=self.clean, function=call)

    @property
    def batch_key(self) -> Hashable:
        return self.edit, self.code.identity, self.clean

    def change(self, at: EditContext) -> Change:
        return Change(at.function_result() - at.hidden)


class PythonEditSpec(CallSpec, PlacedSpec):
    """Replace the states `h` by `function(h, at, **with)`. See [Write an edit in Python](own-code.md)."""

    in_brief = "changes the hidden state by the function {edit.function.short}"
    called_with = ("h", "at")

    edit: Literal["python"]

    @property
    def uses_lens(self) -> bool:
        return bool(self.function.read) and "direction" in self.function.code.attributes

    @property
    def requires_lens(self) -> bool:
        return self.uses_lens and "at.direction" in self.function.code.attributes  # Not another object's attribute.

    @property
    def uses_seed(self) -> bool:
        return self.function.code.may_read(*_RANDOM)

    def resolve(self, resolver: Resolver) -> PythonEdit:
        code, (layers, positions) = self.function.code, self.place(resolver)
        item = _json(resolver.fields) if code.may_read("item") else None
        key = resolver.item_key() if self.uses_seed else None
        lens = code.may_read("direction") and set(layers) <= set(resolver.lens_layers)
        return PythonEdit(layers, positions, code, _json(self.arguments), item, key, code.may_read("clean"), lens)

    def sentence(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        given = f" with {arguments}" if arguments else ""
        return f"replaced the state by the result of the function {self.function.short}{given}"


def _json(values: Mapping[str, Any]) -> str:
    return json.dumps(dict(sorted(values.items())))
