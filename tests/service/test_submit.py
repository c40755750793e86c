"""The Python API, on one cluster that these tests share."""

import json
import shutil

import pytest
import tiny
import torch
import transformers
from studies import changed, plain_rows, study

from jsvc.lens.files.lens_file import read_lens
from jsvc.service import InputError, RunError, connect, submit
from jsvc.service.cluster.private import private_cluster


@pytest.fixture(scope="module", autouse=True)
def cluster(finished):
    """`finished` has started and stopped a cluster already, so this is also the test of a second start."""
    with private_cluster():
        yield


def test_a_job_grown_in_steps_on_two_replicas_equals_one_run_whole(finished, monkeypatch, tmp_path):
    narrow = {"items.limit": 5, "conditions.control.seeds": 1, "formats.chat": ..., "contrasts": ...}
    (first,) = submit(changed(finished.spec, narrow), tmp_path)
    files = {path: path.stat().st_mtime_ns for path in tmp_path.glob("generations/**/*.parquet")}
    from jsvc.service.driver.ray_pool.pool import Pool

    feed, loaded = Pool._feed, set()

    def once_both_have_loaded(pool, replica, has_room):  # Or the first might finish the job alone.
        loaded.add(replica)
        feed(pool, replica, has_room) if len(loaded) == 2 else replica.send("work")

    monkeypatch.setattr(Pool, "_feed", once_both_have_loaded)
    (whole,) = submit(changed(finished.spec, {"replicas": 2, "unit_size": 5}), tmp_path)

    assert (first.trials_done, whole.trials_done, len(whole.models[0].provenance["replicas"]["hooked"])) == (15, 96, 2)
    assert all(path.stat().st_mtime_ns == time for path, time in files.items())
    assert len(list(tmp_path.glob("generations/**/*.parquet"))) == len(files) + 3
    columns = "item, format, condition, seed, token_ids, fingerprint"
    assert plain_rows(tmp_path, columns) == plain_rows(finished.store, columns)
    assert (
        connect(tmp_path).sql("FROM contrasts").fetchall() == connect(finished.store).sql("FROM contrasts").fetchall()
    )


@pytest.mark.slow
def test_a_fit_is_the_mean_of_its_passages_however_it_is_run_and_later_jobs_use_it(finished, tmp_path):
    texts = ["A first passage.", "no", "A second and much longer passage.", "And a third one."]
    (tmp_path / "texts.json").write_text(json.dumps(texts))
    fit = {"name": "a", "kind": "fit", "model": finished.spec["model"], "items": {"path": str(tmp_path / "texts.json")}}
    fit |= {"layers": "2-3", "skip_first": 4, "output": str(tmp_path / "new/lens.safetensors")}
    user = changed(finished.spec, {"lens": "job:a", "items.limit": 2})
    store = tmp_path / "results"

    def matrices():
        return {
            layer: matrix.clone() for layer, matrix in read_lens(tmp_path / "new/lens.safetensors").matrices.items()
        }

    submit(changed(fit, {"items.limit": 1}), store)
    first = matrices()
    records = submit([fit, user], store)
    whole = matrices()
    assert [(record.state, record.trials_done) for record in records] == [("done", 3), ("done", 16)]
    assert connect(store).sql("SELECT item FROM items WHERE dropped LIKE '3 tokens%'").fetchall() == [("1",)]
    submit(changed(fit, {"name": "b", "items.offset": 1, "replicas": 2}), store)
    torch.testing.assert_close(whole, {layer: (first[layer] + 2 * rest) / 3 for layer, rest in matrices().items()})

    # The same lens as a file is the same lens, and nothing runs again.
    again = submit(fit, store) + submit(changed(user, {"lens": fit["output"]}), store)
    assert [record.tokens for record in again] == [record.tokens for record in records]
    with pytest.raises(InputError, match="skip_first changed from 4 to 5"):
        submit(changed(fit, {"skip_first": 5}), store)
    with pytest.raises(InputError, match="item '3' has changed or gone"):
        submit(changed(fit, {"items.limit": 3}), store)
    (tmp_path / "texts.json").write_text(json.dumps([*texts, "A fourth, which would change the lens."]))
    with pytest.raises(InputError, match=r"job 'study': lens .* to 'a new fit'"):
        submit([fit, user], store)


def test_an_item_that_fails_is_set_aside_with_its_error_and_the_rest_finish(finished, tmp_path):
    folder = shutil.copytree(finished.spec["model"]["id"], tmp_path / "broken")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.get_input_embeddings().weight.data[tiny.tokenizer().convert_tokens_to_ids("8")] = torch.nan
    model.save_pretrained(folder)
    spec = changed(finished.spec, {"model.id": str(folder), "formats.raw.max_new_tokens": 1, "formats.chat": ...})
    with pytest.raises(RunError, match=r"^1 item was set aside.*Item 'q8': raw\..*not finite"):
        submit(spec, tmp_path / "results")
    assert len(plain_rows(tmp_path / "results")) == 44
    jobs = connect(tmp_path / "results").sql(
        "SELECT state, n, left_out, item FROM jobs, contrasts, items WHERE items.error LIKE '%not finite%'"
    )
    assert jobs.fetchall() == [("failed", 11, 1, "q8")]


@pytest.mark.slow
def test_several_models_run_in_one_job_and_are_pooled(finished, tmp_path, model_folder):
    models = [finished.spec["model"], {"id": str(model_folder("qwen3")), "label": "qwen", "parallel": "tensor"}]
    store = shutil.copytree(finished.store, tmp_path / "results")
    (record,) = submit(changed(finished.spec, {"model": ..., "models": models}), store)
    assert record.models[1].provenance["replicas"] == {"hooked": ["2 x CPU, 1 threads, tensor"]}
    estimates = {row.model: (row.estimate, row.n) for row in record.contrasts}
    assert estimates["*"][0] == pytest.approx((estimates["qwen"][0] + estimates["tiny/llama"][0]) / 2)
    assert len(set(plain_rows(store, "model, item, format, condition, seed"))) == record.trials_done == 2 * 96


@pytest.mark.slow
def test_a_refused_family_leaves_its_name_free_for_another_model(model_folder, tmp_path):
    granite = tiny.save_model(tmp_path / "granite", transformers.GraniteConfig(**tiny.COMMON, embedding_multiplier=4.0))
    spec = changed(
        study(tmp_path, granite, items=1), {"model.label": ..., "lens": "logit", "grade": ..., "contrasts": ...}
    )
    with pytest.raises(InputError, match=r"^the model family 'granite'"):
        submit(spec, tmp_path / "results")
    (record,) = submit(changed(spec, {"model": str(model_folder("gemma3-wrapped"))}), tmp_path / "results")
    assert record.cells[1].accuracy is None and record.cells[1].edit_share > 0
    assert (
        connect(tmp_path / "results").sql("SELECT model FROM jobs UNION ALL SELECT model FROM items").fetchall()
        == [(record.models[0].model,)] * 2
    )


@pytest.mark.slow
def test_grading_at_a_limit_gives_what_a_run_with_that_limit_does(finished, tmp_path):
    spec = changed(finished.spec, {"formats.chat": ..., "formats.raw.stop": list("XYZ123")})
    (long,) = submit(changed(spec, {"formats.raw.grade_at": [32]}), tmp_path / "long")
    (short,) = submit(changed(spec, {"formats.raw.max_new_tokens": 32}), tmp_path / "short")
    key, columns = "item, condition, seed", ["text", "finish_reason", "answer", "correct"]
    real = plain_rows(tmp_path / "short", ", ".join([key, *columns]))
    assert plain_rows(tmp_path / "long", ", ".join([key, *(f"prefixes[1].{column}" for column in columns)])) == real
    assert {row[4] for row in real} == {"stop", "length"} and {row[6] for row in real} == {True, False}
    numbers = {"estimate", "low", "high", "p", "n"}
    assert long.contrasts[1].token_limit == 32
    assert long.contrasts[1].model_dump(include=numbers) == short.contrasts[0].model_dump(include=numbers)
