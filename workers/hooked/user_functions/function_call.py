"""One call of a user's edit. Whatever goes wrong in it fails that item alone, with the user's line."""

import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ....lens.axes import Float
from ....schemas.edits.interface.edit import UserCall
from ....schemas.errors import Unusable, quote
from .edit_site import EditSite


class FunctionFault(Exception):
    """A user's edit raised an exception, or returned something that is no state."""


Fault = FunctionFault | Unusable
"""What ends an item: an error sets it aside, and a word without a token drops it."""


def call_function(
    call: UserCall, hidden: Float[Tensor, "n d"], site: Callable[[], EditSite], function: Any = None
) -> Float[Tensor, "n d"]:
    """Return the states that the function makes of `hidden`, or raise a `Fault`. `function` is another copy of it."""
    code, at, function = call.code, site(), function or call.code.function

    def result(at: EditSite) -> Any:
        return function(hidden.clone(), at, **json.loads(call.arguments))

    try:
        new = result(at)
    except (Unusable, torch.OutOfMemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise FunctionFault(f"at layer {at.layer} the function {quote(code.name)} {code.describe(error)}") from None
    if flaw := _flaw(new, hidden):
        place = code.returns_at(lambda: result(site()))
        raise FunctionFault(f"at layer {at.layer} the function {quote(code.name)} returned {flaw}{place}.")
    return new.to(hidden)


def _flaw(new: Any, hidden: Tensor) -> str | None:
    if not isinstance(new, Tensor):
        return f"{'None' if new is None else f'a {type(new).__name__}'}, and not a tensor with the new states"
    if new.shape != hidden.shape:
        return f"the shape {list(new.shape)}, where h has {list(hidden.shape)}"
    if not new.is_floating_point():
        return f"a tensor of {new.dtype}, where h has {hidden.dtype}"
    # A state that was not finite before is the model's fault, which the engine reports.
    return (
        None if new.to(hidden.dtype).isfinite().all() or not hidden.isfinite().all() else "a value that is not finite"
    )
