"""`jsvc doctor --run`: its comparison can fail, a broken path leaves the others alone, and its block names nobody."""

import json
import math
import os
import runpy
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch
from studies import JSVC, jsvc

from jsvc.schemas.errors import RunError
from jsvc.schemas.runtime.hardware import Placement, Site
from jsvc.schemas.runtime.recordings import Recordings
from jsvc.schemas.runtime.trials import GenerateSetup
from jsvc.service.cluster.private import private_cluster
from jsvc.service.doctor.bug_report import anonymous, format_block
from jsvc.service.doctor.engine_paths import PATHS, try_path, why_not_tried
from jsvc.service.doctor.finding import Finding
from jsvc.service.doctor.plain_reference import TOLERANCE, PlainReference
from jsvc.service.doctor.tiny_model import make_tiny_model, tiny_trials
from jsvc.workers.engine import start_engine

TRIALS = tiny_trials(edited=True)
PATH = {path.name: path for path in PATHS}


def generate(tiny, trials):
    site = Site(Placement("single", 1, False, 0))
    return start_engine(GenerateSetup(tiny.source), tiny.matrices, site).generate(trials)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """In the cards' type, whose tolerance is the wider."""
    return make_tiny_model(tmp_path_factory.mktemp("doctor"), "bfloat16")


class TestTheComparison:
    @pytest.fixture(scope="class")
    @staticmethod
    def outputs(tiny):
        return generate(tiny, TRIALS)

    def test_rounding_passes_with_room_to_spare(self, tiny, outputs):
        assert 0 < PlainReference(tiny).compare(TRIALS, outputs) < TOLERANCE["bfloat16"] / 3

    def test_a_transposed_lens_fails_the_edits_alone(self, tiny, outputs):
        other = replace(tiny, matrices={layer: matrix.T for layer, matrix in tiny.matrices.items()})
        with pytest.raises(RunError, match=r"conditions: ablate, .*ablate_top"):
            PlainReference(other).compare(TRIALS, outputs)

    def test_wrong_positions_show_in_the_tokens_alone_as_vllm_gives_them(self, tiny, tmp_path):
        path = Path(shutil.copytree(tiny.source.folder, tmp_path / "other"), "config.json")
        config = json.loads(path.read_text())
        config["rope_parameters"]["rope_theta"] *= 10
        path.write_text(json.dumps(config))
        other, clean = replace(tiny, source=replace(tiny.source, folder=str(path.parent))), tiny_trials(edited=False)
        with pytest.raises(RunError, match="differs from the plain model"):
            PlainReference(tiny).compare(clean, generate(other, clean))

    @pytest.mark.parametrize("arm", range(4))
    def test_a_damaged_output_fails_in_each_condition(self, tiny, outputs, arm):
        reference, output = PlainReference(tiny), outputs[arm]
        ids, scores = output.token_ids, output.recordings.scores
        not_numbers = Recordings(scores._replace(logprobs=[math.nan] * len(scores.logprobs)))
        for damage, message in [
            ({"token_ids": ids[:9] + tuple((token + 1) % 256 for token in ids[9:])}, "differs from the plain model"),
            ({"token_ids": ids[:-1]}, "did not write the tokens"),
            ({"recordings": not_numbers}, "by nan"),
            ({"edit_share": output.edit_share + 0.05}, "of the hidden state"),
        ]:
            with pytest.raises(RunError, match=message):
                reference.compare([TRIALS[arm]], [replace(output, **damage)])


@pytest.mark.parametrize(
    ("cards", "tried"),
    [
        (0, ["eager", "pair", "pipeline"]),
        (1, ["eager", "graphs"]),
        (2, ["eager", "graphs", "pair", "pair, graphs", "pipeline"]),
    ],
)
def test_the_paths_that_are_tried_follow_the_cards(cards, tried):
    assert [path.name for path in PATHS if path.engine == "hooked" and not why_not_tried(path, cards)] == tried


@pytest.mark.parametrize(("verdict", "status"), [("ok", 0), ("not tried", 0), ("fell back", 1), ("failed", 1)])
def test_the_exit_status_and_the_last_line_follow_the_paths(verdict, status, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("jsvc.service.doctor.engine_paths.try_paths", lambda _: [Finding("graphs", verdict, "why")])
    result = jsvc("doctor", "--run")
    assert result.exit_code == status and ("Not passed: graphs." in result.stdout) == bool(status)


def test_a_run_is_of_this_machine_and_refuses_a_store(tmp_path):
    result = jsvc("doctor", "--run", "--store", tmp_path)
    assert result.exit_code == 2 and "this machine alone" in result.stderr


def test_the_block_keeps_an_errors_place_and_loses_names_and_secrets(monkeypatch):
    for name, value in {"HOME": "/u/a lovelace", "LOGNAME": "ada", "HF_TOKEN": "hf_abcdefghij"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("platform.node", lambda: "gpu7.lab.example")
    error = (
        "ada@gpu7 (10.1.2.3) can't read '/u/a lovelace/.cache/x.so' with hf_abcdefghij\nfrom https://me:pw@proxy/x "
        "(at /data/project/env/lib/python3.11/site-packages/vllm/v1/core.py:12), an adaptor"
    )
    rows = anonymous([Finding("vLLM", "failed", error)])
    assert rows[0].is_bad and format_block(rows).splitlines()[2] == (
        "vLLM  failed     <user>@<host> (<address>) can't read '.../x.so' with <secret> from <url> "
        "(at vllm/v1/core.py:12), an adaptor"
    )


@pytest.mark.slow
def test_a_path_that_breaks_says_how_and_leaves_the_next_one_whole(tiny, tmp_path):
    child, tests = tmp_path / "child", Path(__file__).parents[2] / "support"
    with private_cluster():
        from jsvc.lens.cpu import products
        from jsvc.service.doctor.replica_run import InspectedRank
        from jsvc.workers.hooked.step.graphs import Graphs
        from jsvc.workers.nodes import Nodes

        class Raising(InspectedRank):
            def load(self, matrices):
                if self._site.rank == 1:
                    child.write_text(str(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid))
                    time.sleep(600)
                while not (child.exists() and child.read_text()):
                    time.sleep(0.05)
                raise ValueError("no kernel image")

        class Dying(InspectedRank):
            def work(self):
                os.write(2, b"Fatal Python error: Bus error\n")
                os._exit(1)

        class Hanging(InspectedRank):
            def join(self, cards):
                time.sleep(600)

        class Uncaptured(InspectedRank):
            def load(self, matrices):
                def refuse(compute):
                    raise RuntimeError("operation not permitted when stream is capturing")

                hardware = super().load(matrices)
                self._engine.use_graphs(Graphs(torch.device("cpu"), lambda: refuse))
                return hardware

        class Replayed(InspectedRank):
            def load(self, matrices):
                tape = runpy.run_path(str(tests / "tape.py"))["capture"]
                products.FEWEST_WEIGHTS = 1 << 30  # A CPU's own shortcuts wait for their data, and no card takes them.
                hardware = super().load(matrices)
                self._engine.use_graphs(Graphs(torch.device("cpu"), lambda: tape))
                return hardware

        class WrongLens(InspectedRank):
            def load(self, matrices):
                return super().load({layer: matrix.T for layer, matrix in matrices.items()})

        node = replace(Nodes().present()[0], cards=0)
        for name, rank_class, seconds, verdict, detail in [
            ("pair", Raising, 300, "failed", "while loading, ValueError: no kernel image (at "),
            ("eager", Dying, 300, "failed", "process died. Its log says: Fatal Python error: Bus error"),
            ("eager", Hanging, 20, "failed", "it had not finished after 20 s"),
            ("eager", WrongLens, 300, "failed", "differs from the plain model"),
            ("graphs", Uncaptured, 300, "fell back", "when stream is capturing"),
            ("graphs", None, 300, "fell back", "no step was replayed from a graph"),
            ("graphs", Replayed, 300, "ok", "graph replays"),
        ]:
            result = try_path(PATH[name], tiny, node, seconds, rank_class)
            assert result.verdict == verdict and detail in result.detail, result
            pid = int(child.read_text())
            assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    "paths",
    [
        pytest.param(["eager", "pair", "pipeline"], marks=pytest.mark.slow),
        pytest.param(["vLLM"], marks=pytest.mark.vllm),
    ],
)
def test_the_command_passes_on_a_cpu_with_no_model_in_the_cache(paths, tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([JSVC, "doctor", "--run", "--json"], env=environment, stdout=subprocess.PIPE)
    verdicts = {row["check"]: row["verdict"] for row in json.loads(done.stdout)}
    assert done.returncode == 0 and verdicts["graphs"] == "not tried", done.stdout
    assert [verdicts[name] for name in paths] == ["ok"] * len(paths)
