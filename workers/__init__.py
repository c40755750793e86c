"""The engines, which turn trials into outputs, and the Ray actors that hold them."""

from ..schemas import old_names as old_names
