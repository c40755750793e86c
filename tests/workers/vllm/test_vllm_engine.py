"""The real vLLM, in the environment that `make test-vllm` builds."""

import json
import subprocess

import pytest
import tiny
import torch
import transformers
from adapters import adapted, save_adapter
from engines import ablation, engine_for, on_vllm, prompt, source, trial
from family_table import having
from studies import JSVC, changed, plain_rows, save, study

from jsvc.schemas.errors import RunError
from jsvc.schemas.runtime.hardware import Placement, Site
from jsvc.schemas.runtime.trials import Sampling, Unit, VllmSetup
from jsvc.service import connect
from jsvc.workers.devices.links import check_vllm_links
from jsvc.workers.engine import start_engine

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """vLLM's kernels want wider heads than the other tiny models have."""
    return tiny.save_model(tmp_path_factory.mktemp("wide"), transformers.LlamaConfig(**tiny.COMMON | {"head_dim": 64}))


@pytest.fixture(scope="module")
def generate(folder):
    engine = start_engine(VllmSetup(source(folder), 128), None, Site(Placement("single", 1, False, 0)))

    def run(trials):
        engine.add(Unit("unit", tuple(trials)))
        while not (step := engine.step()).finished:
            pass
        return [(output.token_ids, output.text, output.finish_reason) for output in step.finished["unit"]]

    yield run
    engine.close()


@pytest.mark.vllm
def test_greedy_text_ends_where_the_hooked_engines_does_and_has_no_padding_token(generate, folder):
    hooked = engine_for(folder)
    (free,) = hooked.generate([trial(prompt(5), new=40)])
    stop = next(free.text[at : at + 2] for at in range(3, 30) if free.text[at : at + 2].isascii())
    endings = [{}, {"stop_ids": (free.token_ids[6],)}, {"stop": (stop,)}]
    trials = [trial(prompt(5), None, str(n), 40, **ending) for n, ending in enumerate(endings)]
    assert generate(trials) == [
        (output.token_ids, output.text, output.finish_reason) for output in hooked.generate(trials)
    ]


@pytest.mark.vllm
def test_an_adapter_gives_the_tokens_of_its_merged_weights(folder, tmp_path):
    (adapter, merged), trials = save_adapter(tmp_path, folder, use_dora=True), [trial(prompt(5)), trial(prompt(9))]
    of_merged, of_base = (
        [output.token_ids for output in engine_for(path).generate(trials)] for path in (merged, folder)
    )
    assert on_vllm(adapted(folder, adapter), trials) == of_merged != of_base


@pytest.mark.vllm_families
@pytest.mark.parametrize("family", having("vllm"))
def test_each_family_gives_the_hooked_engines_tokens(family, tmp_path):
    folder, trials = tiny.save_model(tmp_path, tiny.widened(family), std=0.1), [trial(prompt(9), new=6)]
    assert on_vllm(source(folder), trials) == [output.token_ids for output in engine_for(folder).generate(trials)]


@pytest.mark.vllm
def test_a_sampled_text_depends_on_its_key_and_not_on_its_batch(generate):
    trials = [trial(prompt(5), None, str(key), sampling=Sampling(1.0, 0.95, 50, key)) for key in range(4)]
    together = generate(trials)
    assert len(set(together)) == 4 and together == [generate([one])[0] for one in trials]


@pytest.mark.vllm
def test_an_edit_is_refused_and_not_run_clean(generate):
    with pytest.raises(RunError, match="vLLM can't edit"):
        generate([trial(prompt(5), ablation())])


@pytest.mark.vllm
def test_two_workers_of_vllm_pass_the_check_of_their_link_until_their_sums_are_damaged(folder, monkeypatch):
    def damage(worker):
        from vllm.distributed import get_tp_group

        group, sound = get_tp_group(), get_tp_group().all_reduce
        # On one worker alone, so that the other would be left waiting if the check stopped there.
        group.all_reduce = lambda values: sound(values) * (1 - group.rank_in_group)

    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")  # As vLLM chooses by itself in a Ray actor.
    engine = start_engine(VllmSetup(source(folder, "bfloat16"), 128), None, Site(Placement("tensor", 2, False, 0)))
    try:
        engine._engine.collective_rpc(damage)
        with pytest.raises(RunError, match="from device 0 to 1 arrived damaged"):
            check_vllm_links(engine._engine)
    finally:
        engine.close()


def submit(folder, spec):
    command = [JSVC, "submit", save(folder, spec), "--store", folder / "results", "--json"]
    (record,) = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return record


@pytest.mark.vllm
def test_a_job_on_both_engines_names_each_rows_engine_and_reports_their_agreement(tmp_path):
    spec = {
        "name": "mixed",
        "kind": "generate",
        "engine": "vllm",
        "model": {"id": SMOL, "dtype": "float32"},
        "lens": "logit",
        "items": {"bundled": "two_hop_small", "limit": 16},
        "formats": {"written": {"template": "Complete this, and explain: {prompt}", "max_new_tokens": 32}},
        "grade": {"gold": "{answer}", "by": "text"},
        "conditions": {"clean": {}, "ablated": {"edit": "ablate_top", "layers": [20], "positions": "last"}},
        "contrasts": {"damage": "ablated - clean"},
    }
    agreement = submit(tmp_path, spec)["models"][0]["agreement"]
    assert set(plain_rows(tmp_path / "results", "condition, engine")) == {("ablated", "hooked"), ("clean", "vllm")}
    print(agreement)
    assert agreement["texts"] == 16 and agreement["same_texts"] >= 15
    stored = connect(tmp_path / "results").sql("SELECT agreement FROM contrasts").fetchall()
    assert stored == [(pytest.approx(agreement["same_tokens"] / agreement["tokens"]),)]


@pytest.mark.pair
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two cards")
def test_vllm_on_a_pair_agrees_with_the_hooked_engine_on_it(tmp_path, folder):
    changes = {"engine": "vllm", "model.parallel": "tensor", "model.devices": 2}
    (model_record,) = submit(tmp_path, changed(study(tmp_path, folder), changes))["models"]
    assert "2 x" in model_record["provenance"]["replicas"]["vllm"][0]
    assert model_record["agreement"]["same_tokens"] >= 0.95 * model_record["agreement"]["tokens"] > 0
