"""Properties of the edits' formulas, in a context with no engine behind it."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from jsvc.lens.lens import Lens
from jsvc.lens.lens_context import LensContext
from jsvc.lens.lm_head import LMHead
from jsvc.lens.projection import project_on_span, unit
from jsvc.schemas.edits.ablate import Ablate
from jsvc.schemas.edits.ablate_top import AblateTop
from jsvc.schemas.edits.component import Component
from jsvc.schemas.edits.redirect import Redirect
from jsvc.schemas.edits.swap import Swap

pytestmark = pytest.mark.usefixtures("no_grad")

D, SEEDS = 64, st.integers(0, 999)
NO_GUARD = torch.zeros(1, 0, dtype=torch.long)


def lens_of(seed, common=1.0, **options):
    """With an uneven gain, and rows that share a large common part, as real ones do."""
    torch.manual_seed(seed)
    norm, linear = nn.RMSNorm(D), nn.Linear(D, 300, bias=False)
    norm.weight.uniform_(0.3, 3)
    linear.weight.normal_().add_(common * torch.randn(D))
    return Lens(LMHead(norm, linear, 300), {0: torch.eye(D) + 0.05 * torch.randn(D, D)}, **options)


WHERE = (0,), ((0, 1),)


def change_of(edit, lens, hidden, **needs):
    """`needs` are what the context's methods of those names return."""
    at = LensContext(lens, 0, hidden)
    at.item_values = lambda field: torch.tensor([getattr(edit, field)], dtype=torch.long)
    at.directions = lambda field, unit=False: at.token_directions(at.item_values(field))
    vars(at).update({name: lambda value=value: value for name, value in needs.items()})
    return edit.change(at)


def ablate_top(hidden, lens, k, guard, protect):
    """What is removed."""
    return -change_of(AblateTop(*WHERE, k, guard.shape[1], protect), lens, hidden, guard_sets=guard).added


def scores(lens, hidden):
    return lens.head.logits(lens.transport(0, hidden))


def test_a_planted_tokens_direction_is_selected_and_removed_and_nothing_else_is():
    lens, token = lens_of(0, common=0, fold_gain=True), torch.tensor([[42]])
    direction = lens.directions(0, token)[:, 0]
    rest = torch.randn(1, D)
    rest -= (rest @ direction.T) / direction.square().sum() * direction
    torch.testing.assert_close(ablate_top(rest + direction, lens, 1, NO_GUARD, False), direction)


@given(SEEDS)
def test_with_the_gain_folded_in_every_selected_score_falls_to_zero(seed):
    left = {}
    for fold_gain in (True, False):
        lens, hidden = lens_of(seed, fold_gain=fold_gain), torch.randn(1, D)
        selected = scores(lens, hidden).topk(10).indices
        left[fold_gain] = scores(lens, hidden - ablate_top(hidden, lens, 10, NO_GUARD, False))[0, selected].abs().max()
    assert left[True] < 1e-3 and left[False] > 1


@given(SEEDS)
def test_guarded_tokens_are_never_selected_and_only_protection_holds_their_coordinates(seed):
    lens, hidden = lens_of(seed), torch.randn(1, D)
    ranking = scores(lens, hidden).topk(8).indices
    guard, next_best = lens.directions(0, ranking[:, :3])[0], lens.directions(0, ranking[:, 3:])[0]
    guarded, protected = (ablate_top(hidden, lens, 5, ranking[:, :3], protect)[0] for protect in (False, True))
    torch.testing.assert_close(guarded, torch.linalg.pinv(next_best) @ next_best @ hidden[0], atol=1e-4, rtol=0)
    assert (guard @ protected).abs().max() < 1e-4 and (guard @ guarded).abs().max() > 0.1
    assert protected.norm() > 0.1


@given(SEEDS, st.integers(1, 5), st.integers(1, 5))
def test_a_protected_coordinate_does_not_move(seed, removed, protected):
    lens, hidden = lens_of(seed, common=3), torch.randn(1, D)
    held = tuple(range(removed, removed + protected))
    change = change_of(Ablate(*WHERE, tuple(range(removed)), protected=held), lens, hidden).added
    assert (unit(lens.directions(0, torch.tensor(held))) @ change[0]).abs().max() < 1e-5 < change.norm()


@given(SEEDS, st.sampled_from([0, 3, 30]))
def test_a_swap_exchanges_the_clean_coordinates_and_a_second_one_changes_nothing(seed, common):
    lens, swap, (hidden, clean) = lens_of(seed, common), Swap(*WHERE, (3, 4)), torch.randn(2, 1, D)
    pair, other = lens.directions(0, torch.tensor([[[3, 4]], [[5, 6]]]))
    change = (made := change_of(swap, lens, hidden, clean_states=clean)).added
    inverse = torch.linalg.pinv(pair[0].double())
    torch.testing.assert_close(
        (hidden + change).double() @ inverse, (clean.double() @ inverse).flip(1), atol=1e-4, rtol=0
    )
    assert change_of(swap, lens, hidden + change, clean_states=clean).added.norm() < 1e-4 * max(change.norm(), 1)

    followers = Component(swap, (5, 6), True), Component(swap, (5, 6), False), Redirect(swap, (5, 6))
    inside, outside, redirected = (change_of(edit, lens, hidden, followed_change=made).added for edit in followers)
    torch.testing.assert_close(inside + outside, change)
    assert (unit(other[0]) @ outside[0]).abs().max() < 1e-4
    torch.testing.assert_close(redirected.norm(), change.norm())
    torch.testing.assert_close(project_on_span(redirected, other), redirected, atol=1e-4, rtol=0)


def test_centring_subtracts_the_mean_direction_and_leaves_the_readout():
    raw, centred, every = lens_of(0), lens_of(0, centre=True), torch.arange(300)[None]
    expected = raw.directions(0, every) - raw.directions(0, every).mean(1)
    torch.testing.assert_close(centred.directions(0, every), expected, atol=1e-4, rtol=0)


def test_the_logit_lens_is_the_identity():
    head, hidden = lens_of(0).head, torch.randn(1, D)
    logit, identity = (
        ablate_top(hidden, Lens(head, matrices), 4, NO_GUARD, False) for matrices in (None, {0: torch.eye(D)})
    )
    torch.testing.assert_close(logit, identity)


def test_a_state_that_is_not_finite_gives_no_edit_that_could_pass_for_one():
    hidden = torch.randn(1, D)
    hidden[0, 0] = 1e30
    assert ablate_top(hidden, lens_of(0), 4, NO_GUARD, False).isnan().all()
