"""The pool on four nodes that each declare two A6000s, with an engine that only waits."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

import psutil
import pytest
import tiny
import transformers
import waiting
from clusters import loopback_cluster, wait_for
from studies import changed, study

from jsvc.schemas.errors import RunError
from jsvc.schemas.runtime.hardware import CARD_LABEL, Placement
from jsvc.service import dry_run

pytestmark = pytest.mark.slow

PAIR, CARD = Placement("tensor", 2, True, 1), Placement("single", 1, True, 1)
SHAPES = {
    "27B": {"hidden_size": 5376, "intermediate_size": 21504, "num_hidden_layers": 62, "num_key_value_heads": 16},
    "4B": {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "num_key_value_heads": 8},
}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with loopback_cluster() as cluster:
        import ray

        for _ in range(4):
            cluster.add_node(num_cpus=2, num_gpus=2, labels={CARD_LABEL: "47.5"})
        ray.init(cluster.address, log_to_driver=False)
        yield cluster


def pool(placement, units, fault="none", most=None, said=None, idle=None):
    from jsvc.service.driver.ray_pool.pool import Pool
    from jsvc.workers.nodes import Nodes
    from jsvc.workers.replica_config import ReplicaConfig

    config = ReplicaConfig(waiting.setup(fault), None, placement, placement.devices, waiting.WaitingRank)
    return closing(Pool(config, Nodes(), units, most, ([] if said is None else said).append, idle).run())


def outcome(running):
    with running as stream:
        events = list(stream)
    done = sorted(pair for event in events for _, output in event.finished for pair in output)
    return done, {item: error for event in events for item, error in event.set_aside.items()}


@pytest.mark.parametrize(("size", "replicas", "cards"), [("27B", 4, 2), ("4B", 8, 1)])
def test_a_model_takes_the_fewest_cards_and_a_pair_never_spans_nodes(size, replicas, cards, tmp_path):
    shape = SHAPES[size] | {"num_attention_heads": 32, "head_dim": 128, "vocab_size": 151_936}
    transformers.Qwen3Config(**shape).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    spec = changed(study(tmp_path, tmp_path), {"lens": "logit", "model.dtype": ..., "engine": "hooked"})
    (stage,) = dry_run(spec, tmp_path / "results")[0]["stages"]
    assert (stage["replicas"], stage["devices"], stage["dtype"]) == (replicas, cards, "bfloat16")
    assert stage["weight_bytes"] / 2e9 == pytest.approx(int(size[:-1]), rel=0.15)

    placed = []
    with pool(Placement(stage["parallel"], cards, True, stage["device_bytes"]), waiting.units(range(9999))) as stream:
        while len(placed) < replicas:
            placed += filter(None, [next(stream).hardware])
    # Each node numbers its own cards, so a replica that has both 0 and 1 has a whole node.
    held = [(node, card) for node, ids in map(str.split, placed) for card in ids.split(",")]
    assert len(held) == len(set(held)) == 8 and len({node for node, _ in held}) == 4


def test_two_jobs_that_each_want_every_card_both_finish():
    with ThreadPoolExecutor() as threads:
        runs = [threads.submit(outcome, pool(layout, waiting.units(range(60), 2))) for layout in (PAIR, CARD)]
    assert [len(run.result()[0]) for run in runs] == [60, 60]


def test_idle_replicas_serve_the_next_stage_or_make_room_for_it_and_a_dead_one_is_replaced():
    from jsvc.service.driver.ray_pool.idle_replicas import IdleReplicas

    def processes():
        return set(filter(is_rank, psutil.Process().children(recursive=True)))

    def stage(placement, items, **options):
        done, aside = outcome(pool(placement, waiting.units(items), idle=idle, **options))
        assert len(done) == len(items) and not aside
        return processes()

    wait_for(lambda: not processes())
    with closing(IdleReplicas()) as idle:
        (first,) = stage(CARD, "ab", most=1)
        assert stage(CARD, "cd", most=1) == {first}
        first.kill()
        (second,) = stage(CARD, "ef", most=1, said=(said := []))
        assert second != first and "can't be used again" in said[0]
        stage(PAIR, ["large"])
        wait_for(lambda: not processes(), seconds=60)  # One was of no use to a pair, and the pair's batch was halved.
        assert stage(PAIR, "gh", most=1)
    wait_for(lambda: not processes(), seconds=60)


def is_rank(process):
    with suppress(psutil.NoSuchProcess):
        return "ray::WaitingRank" in " ".join(process.cmdline())
    return False


def test_an_item_that_kills_its_replica_is_set_aside_and_the_rest_of_its_unit_finishes():
    done, aside = outcome(pool(CARD, waiting.units(["a", "crash", "b", "c", "d"], 3), most=2))
    assert [item for item, _ in done] == list("abcd") and list(aside) == ["crash"] and "died" in aside["crash"]


def test_an_error_that_nobody_foresaw_is_stored_with_its_place_and_does_not_end_the_driver():
    done, aside = outcome(pool(CARD, waiting.units(["a", "raise"], 2), most=1))
    assert done == [("a", 0)] and "RuntimeError: CUDA error" in aside["raise"] and "waiting.py" in aside["raise"]


def test_ranks_that_run_out_of_memory_start_again_together_with_half_the_batch():
    assert outcome(pool(PAIR, waiting.units(["large"]))) == ([("large", 2)], {})


@pytest.mark.parametrize(
    ("fault", "message"),
    [("hangs in a copy", "checking the copies .* after 1 s.*NCCL_P2P_DISABLE"), ("corrupts a copy", "damaged")],
)
def test_bad_links_end_in_an_explained_failure_once_every_node_has_been_tried(fault, message, monkeypatch):
    monkeypatch.setenv("JSVC_PATIENCE", "1" if "hangs" in fault else "100")
    # Fetching and loading get more time for a large model, and the check of the links does not. So only that check can
    # run out of time, however slowly the processes start.
    large_pair, said = replace(PAIR, device_bytes=30 * 10**9), []
    with pytest.raises(RunError, match=message):
        outcome(pool(large_pair, waiting.units(range(4)), fault, said=said))
    assert len({line.split(":")[0] for line in said if "did not start" in line}) == 4


def test_a_replica_that_fits_no_node_is_not_waited_for_for_ever(monkeypatch):
    monkeypatch.setenv("JSVC_PATIENCE", "1")
    with pytest.raises(RunError, match="no node has had room for a replica on 4 cards"):
        outcome(pool(Placement("tensor", 4, True, 1), waiting.units(["a"])))
