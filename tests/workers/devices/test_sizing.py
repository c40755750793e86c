from types import SimpleNamespace

import pytest
from transformers import Qwen3Config

from jsvc.jobs.resources.footprint import generation_footprint
from jsvc.schemas.errors import InputError
from jsvc.schemas.runtime.hardware import Footprint, Node
from jsvc.schemas.spec.model_spec import ModelSpec
from jsvc.workers.devices.sizing import capacity, cores_each, place

GB = 10**9
PAIRS = [Node(str(n), "host", 16, 128 * GB, 2, 51 * GB) for n in range(4)]
LAPTOP = [Node("", "laptop", 8, 16 * GB)]


def placed(gigabytes, nodes=PAIRS, heads=(32, 8), engine="hooked", **model):
    footprint = Footprint(gigabytes * GB, GB, GB, 4 * GB, heads)
    placement = place(ModelSpec(id="a/b", **model), engine, footprint, nodes)
    return placement.parallel, placement.devices, capacity(placement, cores_each(placement, nodes, None), nodes)


def test_the_fewest_cards_that_hold_the_model_and_a_useful_cache():
    assert placed(8) == ("single", 1, 8)
    assert placed(42) == placed(54) == ("tensor", 2, 4)
    assert placed(42, [Node("", "one", 8, 64 * GB, 1, 51 * GB)]) == ("single", 1, 1)


def test_a_pipeline_where_asked_for_or_where_the_heads_do_not_divide():
    assert placed(8, parallel="pipeline") == placed(54, heads=(9, 3)) == placed(54, heads=()) == ("pipeline", 2, 4)


def test_without_cards_one_replica_takes_all_cores_and_ranks_are_processes():
    assert placed(1, LAPTOP) == placed(1, LAPTOP, engine="vllm", parallel="tensor") == ("single", 1, 1)
    assert placed(1, LAPTOP, heads=(9, 3), parallel="tensor") == ("tensor", 3, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"gigabytes": 140}, "fits no node. On 2 cards .* needs 7.* GB a card, where 45.9 GB"),
        ({"gigabytes": 20, "nodes": LAPTOP}, "needs 21.* GB of main memory, and the largest node has 16.0 GB"),
        ({"gigabytes": 1, "heads": (9, 3), "parallel": "tensor"}, r"9 and 3 heads .* among 2 ranks.*\[1, 3\]"),
        ({"gigabytes": 1, "heads": (), "parallel": "tensor"}, "can't shard this family"),
        ({"gigabytes": 1, "devices": 4}, "'devices: 4' needs more cards on one node than the 2"),
    ],
)
def test_a_refusal_gives_the_sizes_and_a_remedy(arguments, message):
    with pytest.raises(InputError, match=message):
        placed(**arguments)


def test_a_generous_limit_asks_for_one_long_run_and_not_for_more_cards():
    config = Qwen3Config(num_hidden_layers=36, hidden_size=2560, intermediate_size=9728, num_key_value_heads=8)
    checkpoint = SimpleNamespace(read_config=lambda: config, dtype="bfloat16", width=2560, depth=36)
    close, generous = (generation_footprint(checkpoint, length, 10, True, usual=1200) for length in (1200, 32_000))
    assert generous.cache == close.cache == 16 * 1200 * 147_456 and generous.least_cache == 32_000 * 147_456
    placements = [place(ModelSpec(id="a/b"), "hooked", footprint, PAIRS) for footprint in (close, generous)]
    assert [placement.devices for placement in placements] == [1, 1]
    assert placements[1].device_bytes - placements[0].device_bytes == generous.least_cache - close.cache
