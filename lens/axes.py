"""Annotations that name a tensor's axes, in jaxtyping's notation: `Float[Tensor, "rows d"]`.

They are for the reader, and nothing checks them. A type checker takes jaxtyping's own for `Annotated` too.
"""

from typing import Annotated as Bool
from typing import Annotated as Float
from typing import Annotated as Int

__all__ = ["Bool", "Float", "Int"]
