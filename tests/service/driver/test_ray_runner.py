"""Replicas that outlive their stage, commits that don't hold them up, and fast paths that give way. On one cluster."""

import json
import shutil
import threading
from importlib.util import find_spec

import psutil
import pytest
import tiny
from clusters import alive, ranks_under, wait_for
from studies import changed, plain_rows

from jsvc.jobs.planning import Plan
from jsvc.schemas.loading.spec_files import read_specs
from jsvc.service import InputError, RunError, logs, status, submit
from jsvc.service.cluster.private import private_cluster
from jsvc.service.driver import job_driver
from jsvc.storage.store import Store

COLUMNS = "item, format, condition, seed, token_ids, engine, fingerprint"
without_vllm = pytest.mark.skipif(find_spec("vllm") is not None, reason="needs a vLLM that can't start")


@pytest.fixture(scope="module", autouse=True)
def cluster(finished):
    with private_cluster():
        yield


def ranks():
    return list(filter(alive, ranks_under(psutil.Process())))


def rows_of(job, store):
    return [row[1:] for row in plain_rows(store, f"job, {COLUMNS}") if row[0] == job]


def test_a_files_jobs_share_one_replica_which_works_on_while_a_commit_waits(finished, tmp_path, monkeypatch):
    from jsvc.service.driver.ray_pool.pool import Pool

    worked_through, commit, keep = threading.Event(), Store.commit, Pool._keep

    def once_all_units_have_run(store, table, *arguments):
        assert table != "generations" or worked_through.wait(120)
        commit(store, table, *arguments)

    monkeypatch.setattr(Store, "commit", once_all_units_have_run)
    monkeypatch.setattr(Pool, "_keep", lambda *arguments: worked_through.set() or keep(*arguments))
    other = changed(finished.spec, {"name": "other", "lens": "logit", "model.label": "x", "unit_size": 1})
    fit = {"name": "fit", "kind": "fit", "model": finished.spec["model"], "layers": "2-3"}
    fit |= {"items": {"bundled": "passages", "limit": 1}, "max_tokens": 24}
    seen = []
    wait_for(lambda: not ranks())
    submit([other, fit, finished.spec], tmp_path, on_done=lambda _: seen.append(ranks()))

    assert len(seen[0]) == 1 and seen == [seen[0]] * 3
    assert rows_of("study", tmp_path) == plain_rows(finished.store, COLUMNS) != rows_of("other", tmp_path)
    assert "reusing tiny/llama on the CPU" in "".join(logs("study", tmp_path))
    assert status("study", tmp_path).models[0].provenance["replicas"] == {"hooked": [f"CPU, {cores()} threads"]}
    assert status("study", tmp_path).models[0].provenance["kernels"][0].startswith("attention: paged")
    wait_for(lambda: not ranks(), seconds=60)


def cores():
    import ray

    return int(ray.cluster_resources()["CPU"])


@pytest.mark.slow
def test_a_kept_replica_ends_for_another_model_for_another_driver_and_on_ctrl_c(finished, tmp_path, model_folder):
    small, seen = changed(finished.spec, {"items.limit": 2}), []

    def on_done(record):
        seen.extend(ranks())
        if record.job == "study":
            wait_for(lambda: not alive(seen[0]), seconds=60)
            assert submit(small, tmp_path / "nested")[0].state == "done"  # The kept replica holds every core.
        if record.job == "last":
            raise KeyboardInterrupt

    qwen = changed(small, {"name": "qwen", "model.id": str(model_folder("qwen3"))})
    wait_for(lambda: not ranks())
    with pytest.raises(KeyboardInterrupt):
        submit([qwen, small, small | {"name": "last"}], tmp_path / "results", on_done=on_done)
    assert len(set(seen)) == 3 and rows_of("last", tmp_path / "results") == plain_rows(tmp_path / "nested", COLUMNS)
    wait_for(lambda: not ranks(), seconds=60)


@pytest.mark.slow
def test_a_pair_of_ranks_writes_then_fits_then_writes_with_another_lens(finished, tmp_path):
    pair, seen = changed(finished.spec, {"model.devices": 2}), []
    other = changed(pair, {"name": "other", "lens": "logit", "items.limit": 2})
    fit = {"name": "fit", "kind": "fit", "model": pair["model"], "layers": "2-3"}
    fit |= {"items": {"bundled": "passages", "limit": 1}, "max_tokens": 24}
    wait_for(lambda: not ranks())
    submit([other, fit, other | {"name": "again"}, pair], tmp_path, on_done=lambda _: seen.append(set(ranks())))

    assert len(seen[0]) == 2 and seen == [seen[0]] * 4
    assert rows_of("again", tmp_path) == rows_of("other", tmp_path)
    assert rows_of("study", tmp_path) == plain_rows(finished.store, COLUMNS)


@pytest.fixture
def as_with_vllm(monkeypatch):
    """Runs specs that were routed as on a card with vLLM installed. The replica then finds none."""
    monkeypatch.setattr("jsvc.jobs.experiment.routing.find_spec", lambda name: name)
    return lambda specs, store: job_driver.run(Plan(read_specs(specs), Store(store), gpu=True).in_turn(), None)


@pytest.mark.slow
@without_vllm
def test_the_hooked_engine_takes_over_from_a_vllm_that_does_not_start(finished, tmp_path, as_with_vllm):
    for record in as_with_vllm([finished.spec, finished.spec | {"name": "next"}], tmp_path):
        (model,), (warning,) = record.models, record.warnings
        assert rows_of(record.job, tmp_path) == plain_rows(finished.store, COLUMNS)
        assert set(model.engines.values()) == set(model.provenance["replicas"]) == {"hooked"} and not model.agreement
        assert warning.startswith("vLLM did not start") and "No module named 'vllm'" in warning
        assert model.provenance["fallbacks"] == [warning]
    assert "loading" not in "".join(logs("next", tmp_path))


@pytest.mark.slow
@without_vllm
def test_a_vllm_that_was_asked_for_is_not_done_without(finished, tmp_path, as_with_vllm):
    with pytest.raises(InputError, match=r"vLLM can't run .*engine: hooked"):
        as_with_vllm(finished.spec | {"engine": "vllm"}, tmp_path)
    assert status("study", tmp_path).state == "failed" and not list(tmp_path.glob("generations/**/*.parquet"))


@pytest.mark.slow
def test_a_pipeline_takes_over_from_ranks_that_do_not_load_unless_they_were_asked_for(finished, tmp_path):
    folder = shutil.copytree(finished.spec["model"]["id"], tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    # Half of a plan: its shards don't fit together.
    (folder / "config.json").write_text(
        json.dumps(config | {"base_model_tp_plan": {"layers.*.mlp.up_proj": "colwise"}})
    )
    lens = tiny.save_lens(tmp_path / "lens.pt", tiny.random_lens(layers=range(1, 5)), model=str(folder))
    spec = changed(finished.spec, {"model.id": str(folder), "model.devices": 2, "lens": str(lens)})
    with pytest.raises((InputError, RunError)):
        submit(changed(spec, {"model.parallel": "tensor"}), tmp_path / "results")

    (record,) = submit(spec, tmp_path / "results")
    (hardware,), (warning,) = record.models[0].provenance["replicas"]["hooked"], record.warnings
    assert hardware.endswith("pipeline") and warning.startswith("Tensor parallelism did not start")
    assert plain_rows(tmp_path / "results") == plain_rows(finished.store)
