"""What an edit is: its spec class, the plain data that this resolves to, and the context in which that data acts."""

from .edit import Derived, Directed, DrawWords, Edit, Needs, Placed, UserCall
from .edit_context import Change, EditContext
from .edit_spec import ControlSpec, DerivedSpec, DirectedSpec, EditSpec, Guard, PlacedSpec, Resolver

__all__ = ["Change", "Derived", "Directed", "DrawWords", "Edit", "EditContext", "Needs", "Placed", "UserCall"]
__all__ += ["ControlSpec", "DerivedSpec", "DirectedSpec", "EditSpec", "Guard", "PlacedSpec", "Resolver"]
