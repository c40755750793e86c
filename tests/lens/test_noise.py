import pytest
import torch

from jsvc.lens.noise import unit_noise

D = 64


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
