import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from jsvc.lens import edit_maths
from jsvc.lens.lens import Lens
from jsvc.lens.lm_head import LMHead
from jsvc.lens.noise import unit_noise
from jsvc.lens.projection import orthonormalise, project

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


def ablate_top(*arguments):
    """What is removed."""
    return -edit_maths.ablate_top(*arguments)[0]


def scores(lens, hidden):
    return lens.head.logits(lens.transport(0, hidden))


def test_a_planted_tokens_direction_is_selected_and_removed_and_nothing_else_is():
    lens, token = lens_of(0, common=0, fold_gain=True), torch.tensor([[42]])
    direction = lens.directions(0, token)[:, 0]
    rest = torch.randn(1, D)
    rest -= (rest @ direction.T) / direction.square().sum() * direction
    torch.testing.assert_close(ablate_top(rest + direction, lens, 0, 1, NO_GUARD, False), direction)


@given(SEEDS)
def test_with_the_gain_folded_in_every_selected_score_falls_to_zero(seed):
    left = {}
    for fold_gain in (True, False):
        lens, hidden = lens_of(seed, fold_gain=fold_gain), torch.randn(1, D)
        selected = scores(lens, hidden).topk(10).indices
        left[fold_gain] = (
            scores(lens, hidden - ablate_top(hidden, lens, 0, 10, NO_GUARD, False))[0, selected].abs().max()
        )
    assert left[True] < 1e-3 and left[False] > 1


@given(SEEDS)
def test_guarded_tokens_are_never_selected_and_only_protection_holds_their_coordinates(seed):
    lens, hidden = lens_of(seed), torch.randn(1, D)
    ranking = scores(lens, hidden).topk(8).indices
    guard, next_best = lens.directions(0, ranking[:, :3])[0], lens.directions(0, ranking[:, 3:])[0]
    guarded, protected = (ablate_top(hidden, lens, 0, 5, ranking[:, :3], protect)[0] for protect in (False, True))
    torch.testing.assert_close(guarded, torch.linalg.pinv(next_best) @ next_best @ hidden[0], atol=1e-4, rtol=0)
    assert (guard @ protected).abs().max() < 1e-4 and (guard @ guarded).abs().max() > 0.1
    assert protected.norm() > 0.1


@given(SEEDS, st.integers(1, 5), st.integers(1, 5))
def test_a_protected_coordinate_does_not_move(seed, removed, protected):
    lens, hidden = lens_of(seed, common=3), torch.randn(1, D)
    directions = lens.directions(0, torch.arange(removed + protected)[None]).split([removed, protected], dim=1)
    change = edit_maths.ablate(hidden, *directions)
    assert (edit_maths.unit(directions[1][0]) @ change[0]).abs().max() < 1e-5 < change.norm()


@given(SEEDS, st.sampled_from([0, 3, 30]))
def test_a_swap_exchanges_the_clean_coordinates_and_a_second_one_changes_nothing(seed, common):
    pair, (hidden, clean) = lens_of(seed, common).directions(0, torch.tensor([[3, 4]])), torch.randn(2, 1, D)
    change, shift = edit_maths.swap(hidden, clean, pair, 1.0)
    inverse = torch.linalg.pinv(pair[0].double())
    torch.testing.assert_close(
        (hidden + change).double() @ inverse, (clean.double() @ inverse).flip(1), atol=1e-4, rtol=0
    )
    assert edit_maths.swap(hidden + change, clean, pair, 1.0)[0].norm() < 1e-4 * max(change.norm(), 1)

    other = torch.randn(1, 2, D)
    inside, outside = (edit_maths.component(change, other, part) for part in (True, False))
    torch.testing.assert_close(inside + outside, change)
    assert (other[0] @ outside[0]).abs().max() < 1e-4
    redirected = edit_maths.redirect(change, shift, other)
    torch.testing.assert_close(
        (redirected.norm(), edit_maths.component(redirected, other, True)), (change.norm(), redirected)
    )


def test_centring_subtracts_the_mean_direction_and_leaves_the_readout():
    raw, centred, every = lens_of(0), lens_of(0, centre=True), torch.arange(300)[None]
    expected = raw.directions(0, every) - raw.directions(0, every).mean(1)
    torch.testing.assert_close(centred.directions(0, every), expected, atol=1e-4, rtol=0)


def test_the_logit_lens_is_the_identity():
    head, hidden = lens_of(0).head, torch.randn(1, D)
    logit, identity = (
        ablate_top(hidden, Lens(head, each), 0, 4, NO_GUARD, False) for each in (None, {0: torch.eye(D)})
    )
    torch.testing.assert_close(logit, identity)


def test_a_state_that_is_not_finite_gives_no_edit_that_could_pass_for_one():
    hidden = torch.randn(1, D)
    hidden[0, 0] = 1e30
    assert ablate_top(hidden, lens_of(0), 0, 4, NO_GUARD, False).isnan().all()


@given(SEEDS, st.sampled_from([1.0, 1e-2, 1e-3]))
def test_projection_is_joint_and_copes_with_nearly_parallel_repeated_and_absent_directions(seed, spread):
    torch.manual_seed(seed)
    independent, hidden = torch.randn(3, 1, D) + spread * torch.randn(3, 6, D), torch.randn(3, D)
    directions = torch.cat([independent[:, :3], torch.zeros(3, 1, D), 2 * independent[:, :1], independent[:, 3:]], 1)
    exact = independent.double()
    expected = (torch.linalg.pinv(exact) @ exact @ hidden.double()[:, :, None])[:, :, 0]
    torch.testing.assert_close(project(hidden, orthonormalise(directions)), expected.float(), atol=2e-3, rtol=0)


def test_noise_is_splitmix64_of_its_address_as_stored_controls_require():
    def splitmix(state, counter):
        bits = (state + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    state = splitmix(2**59 + 5, (7 << 32) + 123)
    uniform = torch.tensor([((splitmix(state, index) >> 41) + 0.5) / 2**23 for index in range(D)], dtype=torch.float64)
    normal = torch.special.ndtri(uniform).float()
    found = unit_noise(torch.tensor([1, 2**59 + 5]), 7, torch.tensor([0, 123]), D)[1]
    torch.testing.assert_close(found, normal / normal.norm())


def test_noise_at_neighbouring_addresses_is_unrelated():
    keys, positions = torch.arange(10).repeat(10), torch.arange(10).repeat_interleave(10)
    vectors = torch.cat([unit_noise(keys, layer, positions, 1024) for layer in range(3)])
    cosines = vectors @ vectors.T - torch.eye(300)
    assert cosines.abs().max() < 5.5 / 32 and cosines.std() == pytest.approx(1 / 32, rel=0.05)
