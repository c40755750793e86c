"""What an edit's mathematics can use. The engine supplies it, so that a spec can be read without torch.

An edit gets n hidden states at one layer. They may come from many items, so nothing may mix them. In the formulas, h is
one state, V holds directions as columns, P(V) projects on their span, and V⁺h are h's coordinates along them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int
    from torch import Tensor


class Change(NamedTuple):
    """What an edit makes of its states. A row of NaN says that no valid result exists, which fails the trial."""

    added: Float[Tensor, "n d"]
    removed_tokens: Int[Tensor, "n k"] | None = None
    """The tokens whose directions it removes, for the table `edits`. -1 is none."""
    shift: Float[Tensor, "n 2"] | None = None
    """The change of two coordinates, for a `redirect` to follow."""


class EditContext(Protocol):
    """The states to edit, what the edit has declared in its `Needs`, and the linear algebra that edits share."""

    layer: int
    hidden: Float[Tensor, "n d"]
    """In float32."""

    def clean_states(self) -> Float[Tensor, "n d"]:
        """Return the unedited run's states at the same tokens. Needs `clean_states`."""

    def guard_sets(self) -> Int[Tensor, "n guard"]:
        """Return the unedited model's likeliest next tokens. Needs `guard`."""

    def followed_change(self) -> Change:
        """Return the change that another edit made in its own run, at the same tokens. Needs `followed`."""

    def change_if_applied(self) -> Change:
        """Return the change that another edit would make to these very states. Needs `tried`."""

    def from_prompt(self) -> Tensor:
        """Return what `Edit.keep` took from a clean prompt, as `Edit.spread` shares it out. Needs `prompt`."""

    def item_values(self, field: str) -> Tensor:
        """Return one of the edit's `item_ids` or `item_numbers` for each state, as [n, k] padded with -1."""

    def directions(self, field: str, unit: bool = False) -> Float[Tensor, "n k d"]:
        """Return the lens directions of the tokens in one of the edit's `item_ids`. Padding gives zeros."""

    def token_directions(self, ids: Int[Tensor, "n k"]) -> Float[Tensor, "n k d"]:
        """Return the lens directions of any tokens. An id of -1 gives zeros."""

    def probe_direction(self, probe: str) -> Float[Tensor, "n 1 d"]:
        """Return a probe's unit direction, or a file's vector as it is stored. Needs `probe`."""

    def function_result(self) -> Float[Tensor, "n d"]:
        """Return the states that each trial's function makes of its own, or NaN where it fails. Needs `function`."""

    def top_tokens(self, k: int, without: Int[Tensor, "n guard"]) -> tuple[Int[Tensor, "n k"], Bool[Tensor, " n"]]:
        """Return the k tokens that the lens ranks highest in each state, and whether its scores were finite."""

    def project(
        self, states: Float[Tensor, "n d"], on: Float[Tensor, "n k d"], apart_from: Float[Tensor, "n a d"] | None = None
    ) -> Float[Tensor, "n d"]:
        """Return P(V)h. With protected directions A, return P(V - P(A)V)h, which is orthogonal to them."""

    def coordinates(self, pair: Float[Tensor, "n 2 d"], *states: Float[Tensor, "n d"]) -> tuple[Tensor, ...]:
        """Return V⁺h, as [n, 2], for each of the `states`."""

    def unit(self, vectors: Float[Tensor, "*n d"]) -> Float[Tensor, "*n d"]:
        """Scale vectors to length 1. Zero stays zero."""

    def noise(self, keys: Int[Tensor, " n"]) -> Float[Tensor, "n d"]:
        """Return random unit vectors that depend only on the key, the layer and the position."""
