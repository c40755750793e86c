import pytest
import torch

from jsvc.schemas.errors import RunError
from jsvc.schemas.runtime.hardware import Placement, Site
from jsvc.workers.devices.links import between_cards, check_copies, check_links


def test_sound_copies_are_tried_in_both_directions_and_at_several_sizes():
    tried = set()
    check_copies(lambda sent, *route: tried.add((*route, sent.nbytes)) or sent.clone(), range(2))
    assert len(tried) == 6 and {copy[:2] for copy in tried} == {(0, 1), (1, 0)}


@pytest.mark.parametrize("damage", [torch.zeros_like, lambda sent: torch.cat([sent[:-1], sent[-1:] ^ 1])])
def test_a_copy_that_is_damaged_only_one_way_and_only_when_large_is_caught(damage):
    def copy(sent, source, target):
        return damage(sent) if source == 1 and sent.nbytes > 1 << 20 else sent.clone()

    with pytest.raises(RunError, match=r"from device 1 to 0 arrived damaged.*IOMMU"):
        check_copies(copy, range(2))


@pytest.mark.parametrize(("parallel", "engine"), [("tensor", "vllm"), ("pipeline", "vllm"), ("pipeline", "hooked")])
def test_torchs_own_copies_are_held_only_against_the_replica_that_makes_them(parallel, engine, monkeypatch):
    monkeypatch.setattr("jsvc.workers.devices.links.between_cards", lambda sent, *_: torch.zeros_like(sent))
    site = Site(Placement(parallel, 2, True, 0))
    if engine == "vllm":
        assert check_links(site, engine) == ""
    else:
        with pytest.raises(RunError, match=r"arrived damaged.*NCCL_P2P_DISABLE=1 .* `parallel: tensor`"):
            check_links(site, engine)


@pytest.mark.pair
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two cards")
def test_this_machines_cards_deliver_what_they_are_sent():
    sent = torch.arange(1 << 22)
    assert torch.equal(between_cards(sent, 0, 1), sent) and torch.equal(between_cards(sent, 1, 0), sent)
