"""Two tensor-parallel ranks in Ray actors give what a single replica gives."""

import runpy
import uuid
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
import tiny
import torch
from adapters import adapted, save_adapter
from engines import EVERYWHERE, ablation, control, engine_for, every_edit, prompt, readings_of, setup_for, source, trial
from family_table import lacking
from in_process import run_unit

from jsvc.schemas.runtime.hardware import Placement, Site
from jsvc.schemas.runtime.lens_trials import FitSetup, Passage
from jsvc.schemas.runtime.recordings import Readout
from jsvc.schemas.runtime.trials import GenerateSetup, Sampling, Unit
from jsvc.service.cluster.private import private_cluster
from jsvc.workers.engine import start_engine
from jsvc.workers.hooked.step.graphs import Graphs

SHARDED = [name for name in (*tiny.ALL_FAMILIES, *tiny.TIED) if name.removesuffix("-tied") not in lacking("ranks")]


@pytest.fixture(scope="module", params=[False, pytest.param(True, marks=pytest.mark.pair)], ids=["gloo", "nccl"])
def on_ranks(request):
    """Runs a unit on a pair of ranks, which load one model after another, since starting them takes longest."""
    gpu, tape = request.param, str(Path(tiny.__file__).with_name("tape.py"))
    if gpu and torch.cuda.device_count() < 2:
        pytest.skip("needs two cards")
    with private_cluster():
        import ray

        from jsvc.workers.rank import Rank

        @ray.remote(num_cpus=0, num_gpus=int(gpu))
        class ReloadingRank(Rank):
            def join(self, cards):
                if not torch.version.cuda:  # Answer as the default build of torch does, with or without a card.
                    torch._C._get_accelerator = lambda check=False: torch.device("cuda")
                super().join(cards)

            def use_tape(self, fails_on):
                capture = runpy.run_path(tape)["capture"]

                def refuse(compute):
                    capture(compute)  # Unlike a graph's, the tape's collectives wait for the other rank.
                    raise RuntimeError("no memory for a graph")

                of_rank = refuse if self._site.rank == fails_on else capture
                self._engine.use_graphs(Graphs(torch.device("cpu"), lambda: of_rank))

            def graphs(self):
                return self._engine.graphs and self._engine.graphs.replays, self._engine.warning

            def run(self, setup, matrices, unit, graphs):
                self._setup = setup
                self.load(matrices)
                if graphs and not gpu:
                    self.use_tape(**graphs)
                self.add(unit)
                while True:
                    step = self._engine.step()
                    if step.finished:
                        sharded = any(
                            hasattr(weight, "full_tensor") for weight in self._engine._adapter.model.parameters()
                        )
                        return sharded, step.finished[unit.name]

        site = Site(Placement("tensor", 2, gpu, 0), ranks=2, meeting_place=f"/tmp/jsvc-ranks-{uuid.uuid4().hex}")
        any_model = GenerateSetup(source(request.getfixturevalue("model_folder")("llama")))
        ranks = [ReloadingRank.remote(any_model, replace(site, rank=rank)) for rank in range(2)]
        cards = ray.get([rank.fetch.remote() for rank in ranks])
        ray.get([rank.join.remote(cards) for rank in ranks], timeout=300)

        def run(setup, trials, graphs=None):
            lens = tiny.random_lens() if isinstance(setup, GenerateSetup) else {}
            matrices = {layer: matrix.numpy() for layer, matrix in lens.items()}
            calls = [rank.run.remote(setup, matrices, Unit("unit", tuple(trials)), graphs) for rank in ranks]
            sharded, outputs = zip(*ray.get(calls, timeout=300), strict=True)
            assert all(sharded)
            return (outputs, ray.get([rank.graphs.remote() for rank in ranks])) if graphs else outputs

        yield run
        ray.get([rank.close.remote() for rank in ranks])


@pytest.mark.parametrize("family", SHARDED)
def test_two_ranks_give_the_single_replicas_tokens(family, on_ranks, model_folder):
    arms = {"clean": None, "ablated": ablation(), "control": control(ablation())}
    # The shorter prompt leaves the sliding window as it decodes, and the longer one as it is read.
    trials = [trial(prompt(length), edit, name, new=5) for length in (4, 9) for name, edit in arms.items()]
    trials.append(trial(prompt(5), ablation(), "sampled", new=5, sampling=Sampling(1.0, 0.9, None, 7)))
    expected = engine_for(model_folder(family)).generate(trials)
    for outputs in on_ranks(GenerateSetup(source(model_folder(family))), trials):
        assert [output.token_ids for output in outputs] == [output.token_ids for output in expected]
        assert [output.edit_share for output in outputs] == pytest.approx(
            [output.edit_share for output in expected], rel=1e-3
        )


@pytest.mark.parametrize(("family", "fails_on"), [("qwen3.5", None), ("gemma3-wrapped-tied", None), ("llama", 1)])
def test_two_ranks_replay_their_steps_or_go_without_graphs_together(family, fails_on, on_ranks, model_folder):
    if fails_on and torch.cuda.is_available():
        pytest.skip("only the tape can be made to fail")
    trials = [trial(prompt(length), control(ablation()), new=4 + length) for length in (2, 9)]
    expected = engine_for(model_folder(family)).generate(trials)
    outputs, states = on_ranks(GenerateSetup(source(model_folder(family))), trials, {"fails_on": fails_on})
    for of_rank, (replays, warning) in zip(outputs, states, strict=True):
        assert [output.token_ids for output in of_rank] == [output.token_ids for output in expected]
        if fails_on:
            assert "CUDA graphs are off" in warning and not replays
        else:
            assert warning is None and replays > 0


@pytest.mark.parametrize("family", ["llama", "qwen3-tied"])
def test_two_ranks_with_an_adapter_give_the_tokens_of_its_merged_weights(family, on_ranks, model_folder, tmp_path):
    adapter, merged = save_adapter(tmp_path, model_folder(family))
    trials = [trial(prompt(6), edit, str(n)) for n, edit in enumerate([None, ablation()])]
    expected = [output.token_ids for output in engine_for(merged).generate(trials)]
    for outputs in on_ranks(GenerateSetup(adapted(model_folder(family), adapter)), trials):
        assert [output.token_ids for output in outputs] == expected


def test_two_ranks_make_every_edit_and_read_a_chain_as_a_single_replica_does(on_ranks, model_folder):
    folder, ids, readout = model_folder("qwen3.5"), prompt(5), Readout((1, 4), EVERYWHERE, 3, True, 2, ((1, 40),))
    trials = [
        replace(trial(ids, edit, name, new=3), candidates=(5, 6), readout=readout)
        for name, edit in {"clean": None, **every_edit(ids)}.items()
    ]
    expected = engine_for(folder).generate(trials)
    chain = replace(trial(ids + expected[0].token_ids[:-1], new=0), readout=readout)
    for *outputs, once in on_ranks(setup_for(folder), [*trials, chain]):
        assert readings_of(once) == readings_of(outputs[0])
        for ours, theirs in zip(outputs, expected, strict=True):
            assert (ours.token_ids, readings_of(ours)) == (theirs.token_ids, readings_of(theirs))
            assert ours.recordings.scores.logprobs == pytest.approx(theirs.recordings.scores.logprobs, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "relevance"),
    [
        *product(["llama", "qwen3.5", "gemma4", "gemma3-wrapped-tied"], [False, True]),
        *product(["qwen3-moe", "qwen3.5-moe", "gpt-oss"], [False]),
        *product(["olmo2", "phi2", "phi3", "gpt-neox"], [True]),
    ],
)
def test_two_ranks_give_the_single_replicas_jacobians(family, relevance, on_ranks, model_folder):
    setup, passages = FitSetup(source(model_folder(family)), 5, 2, relevance), (Passage("a", prompt(9), (1, 3)),)
    expected, _ = run_unit(start_engine(setup, None, Site(Placement("single", 1, False, 0))), Unit("unit", passages))
    for sums in on_ranks(setup, passages):
        torch.testing.assert_close(sums, expected, atol=1e-5, rtol=1e-4)
