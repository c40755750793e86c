"""A standing cluster on loopback, used from a "laptop": a shell with no note of the cluster, only its token."""

import ipaddress
import json
import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import tiny
import torch
from clusters import alive, ranks_under, wait_for
from own_code import RESTATED, twins, write
from simulated import spec_of
from studies import JSVC, changed, jsvc, plain_rows, save, study

from jsvc.service import InputError, calibrate, dry_run, list_jobs, query, regrade, status, submit
from jsvc.storage.store import Store

ROWS = "SELECT item, format, condition, seed, token_ids FROM generations ORDER BY ALL"


def succeeds(*arguments):
    result = jsvc(*arguments)
    assert result.exit_code == 0, result.output
    return result


def started_with(token):
    """Every process of the cluster inherits its token, whatever has become of its parent."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] if process.environ().get("RAY_AUTH_TOKEN_PATH") == str(token) and alive(process) else []
    return found


@contextmanager
def standing(folder, *joins):
    """`joins` are the options of each `up --join`. With any, the head takes no work."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_AUTH_TOKEN", raising=False)
        patch.setenv("RAY_AUTH_TOKEN_PATH", str(folder / "token"))
        patch.setenv("JSVC_HOME", str(folder / "laptop"))

        def on_head(*arguments):
            variables = os.environ | {"JSVC_HOME": str(folder / "head")}
            return subprocess.run([JSVC, *arguments], env=variables, capture_output=True, text=True)

        try:
            head = on_head("up", "--port=0", "--json", *(["--cores=0"] if joins else []))
            assert head.returncode == 0, head.stderr
            note = json.loads(head.stdout)
            node_processes = [psutil.Process(note["pid"])]
            for options in joins:
                joined = on_head("up", "--join", note["address"], "--json", *options)
                assert joined.returncode == 0, joined.stderr
                node_processes.append(psutil.Process(json.loads(joined.stdout)["pid"]))
            patch.setenv("JSVC_ADDRESS", note["address"])
            yield SimpleNamespace(
                address=note["address"], node_processes=node_processes, on_head=on_head, token=folder / "token"
            )
        finally:
            ended = on_head("down")
        assert ended.returncode == 0 and not Path(note["logs"]).exists()
        wait_for(lambda: not started_with(folder / "token"), seconds=60)


@pytest.fixture(scope="class")
def cluster(tmp_path_factory):
    with standing(tmp_path_factory.mktemp("standing"), ["--cores=1"]) as cluster:
        yield cluster


def story(cluster, folder, model, store):
    """Submit, follow, stop, submit again. Returns the rows."""
    spec = save(folder, changed(study(folder, model, items=120), {"formats.chat": ..., "unit_size": 2}))
    assert "started" in succeeds("submit", spec, "--no-wait", "--store", store).stdout
    follow = [JSVC, "logs", "study", "-f", "--store", store]
    with subprocess.Popen(follow, stdout=subprocess.PIPE, text=True) as follower:
        wait_for(lambda: Store(store).files("generations"))
        for rank in ranks_under(cluster.node_processes[-1]):
            rank.suspend()  # So that the job can't end before it is stopped.
        wait_for(lambda: status("study", store, address="").trials_done)
        refused = jsvc("delete", "study", "--store", store, "--address", "")
        assert refused.exit_code == 2 and "jsvc stop study" in refused.stderr
        assert "stopped" in succeeds("stop", "study", "--store", store).stderr
        log = follower.communicate(timeout=120)[0]
    for rank in ranks_under(cluster.node_processes[-1]):
        with suppress(psutil.NoSuchProcess):
            rank.resume()
    stopped = status("study", store)
    assert follower.returncode == 0 and "loading tiny/llama" in log and "interrupted" in log.splitlines()[-1]
    assert stopped.state == "interrupted" and 0 < stopped.trials_done < 480

    again = succeeds("submit", spec, "--store", store, "--set", "unit_size=40")
    assert f"{stopped.trials_done} of 480 trials are already stored" in again.stderr and "480/480" in again.stdout
    rows = [tuple(row.values()) for row in json.loads(succeeds("query", ROWS, "--json", "--store", store).stdout)]
    assert len({row[:4] for row in rows}) == len(rows) == 480
    return rows


@pytest.mark.slow
class TestWithAFolder:
    def test_a_job_is_submitted_followed_stopped_resumed_and_queried(self, cluster, tmp_path, model_folder):
        store = tmp_path / "it's $HOME"
        rows = story(cluster, tmp_path, model_folder("llama"), store)
        assert rows == plain_rows(shutil.copytree(store, tmp_path / "plain"))
        assert query("SELECT '${HOME}\x1e' AS text", store).to_pylist() == [{"text": "${HOME}\x1e"}]
        page = succeeds("report", "study", "--store", store, "-o", tmp_path / "page.html").stdout.strip()
        assert "480 of 480 trials" in Path(page).read_text()
        assert "for 0 trials" in succeeds("submit", tmp_path / "spec.yaml", "--pilot", 1, "--store", store).stdout
        succeeds("delete", "study", "--store", store)
        assert list_jobs(store) == [] and not list(store.rglob("*.parquet"))

    def test_files_travel_in_pieces_and_changes_reach_each_job(self, cluster, tmp_path, model_folder, monkeypatch):
        monkeypatch.setattr("jsvc.service.remote.file_transfer.PIECE_BYTES", 10_000)
        first = study(tmp_path, model_folder("llama"))
        files = [Path(first["lens"]), Path(first["items"]["path"])]
        assert files[0].stat().st_size > 10_000

        def say(message):  # Once they are sent, the head can have only its own copies.
            for path in files if message.startswith("Sent to") else ():
                path.unlink(missing_ok=True)

        monkeypatch.setattr("jsvc.service.remote.head_calls.say", say)
        changes = {"second:conditions.control.seeds": 1}
        jobs = dry_run([first, first | {"name": "second"}], tmp_path / "results", changes=changes, limit=2)
        assert [(job["trials"], job["stages"][0]["replicas"]) for job in jobs] == [(16, 1), (12, 1)]
        assert not (tmp_path / "results").exists()

        tiny.save_lens(files[0], tiny.random_lens(layers=range(1, 10)))
        with pytest.raises(InputError, match=f"'{files[0]}' has a layer 9"):
            submit(first, tmp_path / "results")
        assert not files[0].exists()

    def test_a_calibration_stays_registered_though_its_files_travel_anew(self, cluster, lab):
        conditions = {
            "ablated": {"edit": "steer", "words": "{answer}", "strength": {"vary": [0, 2]}, "layers": 4},
            "control": {"edit": "matched_random", "of": "ablated"},
        }
        spec = spec_of(lab, clusters=20, conditions=conditions, lens=lab.lens, calibrate=None)
        elsewhere = {"registration": str(lab.folder / "only on the laptop" / "job.json")}
        first, again = (calibrate(spec | elsewhere, lab.store) for _ in range(2))
        assert first.chosen == again.chosen == "strength=2" and again.confirmation.registration.standing == "registered"
        assert (lab.store / "_jobs/job-confirm/registration.json").exists()

    def test_functions_and_vectors_reach_the_workers_by_themselves(self, cluster, lab, monkeypatch):
        vector = torch.randn(tiny.WIDTH)
        np.save(lab.folder / "vector.npy", vector)
        write(lab.folder, RESTATED, "sums.py")
        write(lab.folder, "from sums import project_out\nright = lambda text, gold, item: item.group == 'x'")
        conditions = twins(f"{lab.folder}/own.py:project_out", "middle", "2-3")
        steer = {"edit": "steer", "vectors": str(lab.folder / "vector.npy"), "scale": "raw", "strength": 1.0}
        conditions["steer"] = steer
        conditions["added"] = {"edit": "python", "function": lambda h, at, v: h + v, "with": {"v": vector}}
        grade = {"by": "python", "function": f"{lab.folder}/own.py:right", "gold": "{answer}"}
        spec = changed(lab.spec("generate", conditions=conditions, grade=grade), {"formats.raw.max_new_tokens": 6})

        def say(message):
            for name in ("own.py", "sums.py", "vector.npy") if message.startswith("Sent to") else ():
                (lab.folder / name).unlink()

        monkeypatch.setattr("jsvc.service.remote.head_calls.say", say)
        with pytest.raises(InputError, match="--trust-code"):
            submit(spec, lab.store)
        (record,) = submit(spec, lab.store, trust_code=True)
        rows = dict(lab.rows("SELECT condition, list(token_ids ORDER BY item) FROM generations GROUP BY ALL"))
        assert rows["python"] == rows["ablate"] != rows["added"] == rows["steer"] and record.cells[0].accuracy == 0.5
        assert regrade("job", lab.store, trust_code=True).trials == 48  # By the job's copy.

    def test_a_job_that_fails_on_the_head_exits_1(self, cluster, tmp_path, model_folder):
        (tmp_path / "results").mkdir()
        (tmp_path / "results/items").symlink_to(tmp_path / "unmounted")
        result = jsvc("submit", save(tmp_path, study(tmp_path, model_folder("llama"))), "--store", tmp_path / "results")
        assert result.exit_code == 1 and "can't write" in result.stderr and "Traceback" not in result.stderr
        assert "failed, 0/96" in succeeds("logs", "study", "--store", tmp_path / "results", "--address", "").stdout

    def test_only_the_token_opens_it_and_only_on_loopback(self, cluster, tmp_path, monkeypatch):
        sockets = []
        for process in started_with(cluster.token):
            with suppress(psutil.NoSuchProcess):
                sockets += [entry.laddr.ip for entry in process.net_connections() if entry.status == "LISTEN"]
        assert sockets and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in sockets)
        assert cluster.token.stat().st_mode & 0o777 == 0o600
        findings = json.loads(succeeds("doctor", "--json", "--store", tmp_path).stdout)
        assert sorted(entry["detail"].split()[1] for entry in findings if entry["check"] == "node") == ["0", "1"]
        second = cluster.on_head("up")
        assert second.returncode == 2 and f"already, at {cluster.address}" in second.stderr

        monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "none"))
        assert "needs a token" in jsvc("list").stderr
        monkeypatch.setenv("RAY_AUTH_TOKEN", "wrong")
        for command in (["list"], ["up", "--join", cluster.address]):
            refused = jsvc(*command)
            assert refused.exit_code == 2 and "refused the token in RAY_AUTH_TOKEN" in refused.stderr


@pytest.mark.s3
def test_the_same_story_on_s3(s3_store, tmp_path, model_folder):
    with standing(tmp_path) as cluster:
        rows = story(cluster, tmp_path, model_folder("llama"), s3_store)
    assert [tuple(row.values()) for row in query(ROWS, s3_store).to_pylist()] == rows
