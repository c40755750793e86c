import torch
from hypothesis import given
from hypothesis import strategies as st

from jsvc.lens.projection import orthonormalise, project

D, SEEDS = 64, st.integers(0, 999)


@given(SEEDS, st.sampled_from([1.0, 1e-2, 1e-3]))
def test_projection_is_joint_and_copes_with_nearly_parallel_repeated_and_absent_directions(seed, spread):
    torch.manual_seed(seed)
    independent, hidden = torch.randn(3, 1, D) + spread * torch.randn(3, 6, D), torch.randn(3, D)
    directions = torch.cat([independent[:, :3], torch.zeros(3, 1, D), 2 * independent[:, :1], independent[:, 3:]], 1)
    exact = independent.double()
    expected = (torch.linalg.pinv(exact) @ exact @ hidden.double()[:, :, None])[:, :, 0]
    torch.testing.assert_close(project(hidden, orthonormalise(directions)), expected.float(), atol=2e-3, rtol=0)
