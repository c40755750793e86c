import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from jsvc.lens.fitting.jpp_clusters import fit_router, k_means, route
from jsvc.lens.fitting.jpp_mixture import Objective, learn_weights
from jsvc.lens.lm_head import LMHead

CPU, WIDTH, TOKENS, K = torch.device("cpu"), 12, 200, 5


def test_clusters_follow_the_direction_of_a_state_and_not_its_length():
    torch.manual_seed(0)
    truth = torch.arange(400) % 4
    states = (torch.randn(4, WIDTH)[truth] + 3 + 0.05 * torch.randn(400, WIDTH)) * torch.rand(400, 1).mul(5).exp()
    found = route(fit_router(states, 4, 3, 0, CPU), states)
    assert len(set(zip(truth.tolist(), found.tolist(), strict=True))) == len(found.unique()) == 4


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_a_router_gives_the_nearest_mean_in_the_leading_components(seed):
    torch.manual_seed(seed)
    states = torch.randn(150, WIDTH) * torch.linspace(0.2, 3, WIDTH) + 1
    found = route(fit_router(states, 5, 4, seed, CPU), states)
    units = nn.functional.normalize(states.double())
    points = (units - units.mean(0)) @ torch.linalg.svd(units - units.mean(0)).Vh[:4].T
    means = torch.stack([points[found == cluster].mean(0) for cluster in range(5)])
    assert torch.equal(torch.cdist(points, means).argmin(1), found)


def test_fewer_distinct_points_than_clusters_leave_no_centroid_undefined():
    assert set(k_means(torch.tensor([[0.0], [1.0]] * 5), 4, 0).flatten().tolist()) == {0.0, 1.0}


def problem(seed, norm, items=12, experts=4):
    torch.manual_seed(seed)
    head = LMHead(
        norm(WIDTH).requires_grad_(False), nn.Linear(WIDTH, TOKENS + 8, bias=False).requires_grad_(False), TOKENS
    )
    for parameter in head.norm.parameters():
        parameter.normal_(1, 0.5)
    pairs = [(n % items, torch.randint(20, TOKENS, (1 + n % 5,)).tolist(), 1 / 20) for n in range(20)]
    return head, torch.randn(items, experts, WIDTH) + 0.5, pairs


@pytest.mark.parametrize("norm", [nn.RMSNorm, nn.LayerNorm])
@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_the_objective_and_its_gradient_are_those_of_the_real_readout(norm, seed):
    head, transported, pairs = problem(seed, norm)
    weights = torch.randn(1, 4, requires_grad=True)
    logits = head.norm(weights[0] @ transported) @ head.weight[:TOKENS].T
    spreads, bars = logits.std(1, correction=0).detach(), logits[:, 20:].topk(K).values[:, -1]
    margins = torch.stack([(logits[item, ids].max() - bars[item]) / spreads[item] for item, ids, _ in pairs])
    smooth, (rate,) = Objective(head, transported, pairs, range(20), K)(weights)
    assert rate == pytest.approx((margins >= 0).float().mean().item(), abs=1e-5)
    torch.testing.assert_close(smooth[0], torch.sigmoid(margins / 0.1).mean(), atol=1e-4, rtol=1e-3)

    # The authors' logits leave out the norm's divisor, and so does their spread.
    centred = weights[0] @ (transported - transported.mean(2, keepdim=True) * (norm is nn.LayerNorm))
    divisors = centred.square().mean(1).sqrt()[[item for item, _, _ in pairs]]
    expected = torch.sigmoid(margins * divisors / divisors.detach() / 0.1).mean()
    torch.testing.assert_close(
        *(torch.autograd.grad(score, weights)[0] for score in (smooth[0], expected)), atol=1e-3, rtol=1e-2
    )


def learnt(objective):
    steps = learn_weights(objective, CPU)
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


@pytest.mark.parametrize(("seed", "experts"), [(0, 1), (1, 2), (2, 4), (3, 8)])
def test_the_learnt_weights_never_score_below_their_starts(seed, experts):
    objective = Objective(*problem(seed, nn.RMSNorm, experts=experts), (), K)
    mixture, alone = learnt(objective), objective(torch.eye(experts))[1]
    assert objective(torch.tensor([mixture.weights]))[1] == [mixture.hit_rate]
    assert mixture.start_hit_rates[:2] == [objective(torch.ones(1, experts))[1][0], max(alone)]
    assert mixture.hit_rate >= max(mixture.start_hit_rates)
    assert torch.tensor(mixture.weights).norm() == pytest.approx(1, abs=1e-5)


def test_a_word_that_only_the_difference_of_two_experts_shows_is_found():
    head, transported, _ = problem(0, nn.RMSNorm)
    head.norm.weight.fill_(1)
    transported[:, 0] = transported[:, 1] + 3 * nn.functional.normalize(head.weight[:12])
    transported[:, :2] += 2 * torch.randn(12, 1, WIDTH)
    mixture = learnt(Objective(head, transported, [(n, [n], 1 / 12) for n in range(12)], (), K))
    assert max(mixture.start_hit_rates) < 0.6 and mixture.hit_rate == 1 and mixture.weights[0] > 0 > mixture.weights[1]
