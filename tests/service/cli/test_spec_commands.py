import json
import os
import subprocess
from pathlib import Path

import jsonschema
import pyarrow.parquet as pq
import pytest
from studies import JSVC, changed, jsvc, save, snapshot

from jsvc.schemas.functions.function_spec import FunctionReader
from jsvc.schemas.loading import spec_reference
from jsvc.schemas.loading.documents import read_documents
from jsvc.schemas.loading.spec_files import read_specs, read_written

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("example", json.loads(jsvc("init", "--list", "--json").stdout))
def test_init_copies_an_example_that_reads_and_overwrites_nothing(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = jsvc("init", example).stdout.split()
    assert names and all(read_specs(name, trust_code=True) for name in names if name.endswith(".yaml"))
    Path(names[-1]).write_text("mine")
    before, again = snapshot(tmp_path), jsvc("init", example)
    assert again.exit_code == 2 and "exists" in again.stderr and snapshot(tmp_path) == before


def test_the_starter_takes_the_users_own_questions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("questions.csv").write_text("mine")
    assert jsvc("init").stdout == "spec.yaml\n" and Path("questions.csv").read_text() == "mine"


def test_the_schema_accepts_every_example_and_refuses_a_misspelt_key():
    validator = jsonschema.Draft202012Validator(json.loads(jsvc("schema").stdout))
    for path in (ROOT / "examples").rglob("*.yaml"):
        for job in (
            *read_written(path, functions=FunctionReader(trusted=True)).jobs,
            *(job for job, _ in read_documents(path)),
        ):
            assert validator.is_valid(job), job["name"]
    demo = read_written(ROOT / "examples/demo.yaml").jobs[1]
    for path in ("sed", "formats.direct.stops", "conditions.ablated.gaurd"):
        assert not validator.is_valid(changed(demo, {path: 1}))


def test_the_reference_is_up_to_date_and_explains_every_field():
    assert (ROOT / "docs/spec.md").read_text() == jsvc("schema", "--markdown").stdout
    for title, section in spec_reference.json_schema()["$defs"].items():
        bare = {name for name, field in section["properties"].items() if not field.get("description")}
        assert bare <= {"kind", "edit"}, title


def test_the_shell_completes_job_names(finished):
    words = {"COMP_WORDS": "jsvc status st", "COMP_CWORD": "2", "_JSVC_COMPLETE": "bash_complete"}
    environment = os.environ | words | {"JSVC_STORE": str(finished.store)}
    assert subprocess.check_output([JSVC], env=environment, text=True) == "plain,study\n"
    assert "_JSVC_COMPLETE=zsh_complete" in jsvc("completion", "zsh").stdout


def test_a_query_goes_to_a_file_but_never_among_the_tables(finished, tmp_path):
    def write(path):
        return jsvc(
            "query", "SELECT '=1+1' AS é, count(*) AS n FROM generations", "-o", path, "--store", finished.store
        )

    assert write(tmp_path / "a.csv").exit_code == write(tmp_path / "a.parquet").exit_code == 0
    assert (tmp_path / "a.csv").read_text("utf-8-sig") == "é,n\n'=1+1,96\n"
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == [{"é": "=1+1", "n": 96}]
    assert write(finished.store / "generations/a.parquet").exit_code == write(tmp_path / "a.txt").exit_code == 2


def test_every_command_but_completion_has_json():
    from jsvc.service.cli import main

    commands = {**main.commands, **main.commands["lens"].commands, **main.commands["probe"].commands}
    lacking = {
        name for name, command in commands.items() if "as_json" not in [option.name for option in command.params]
    }
    assert lacking == {"lens", "probe", "completion"}


def test_a_pilot_scales_its_time_to_the_trials_left_and_stores_nothing(finished, tmp_path, units, monkeypatch):
    from jsvc.service.driver import job_driver

    def timed(model_run, *arguments, run=job_driver._run_stage):
        run(model_run, *arguments)
        model_run.record.seconds, model_run.record.startup_seconds = 2.0, 10.0

    monkeypatch.setattr(job_driver, "_run_stage", timed)
    spec, store = save(tmp_path, finished.spec | {"replicas": 1}), tmp_path / "results"
    (job,) = json.loads(jsvc("submit", spec, "--pilot", 3, "--store", store, "--json").stdout)
    assert job == {"job": "study", "pilot_trials": 24, "trials": 96, "seconds": 18.0}
    assert len({item for unit in units for item in unit.items}) == 3 and not store.exists()
    assert "about 0:00:00 for 0 trials" in jsvc("submit", spec, "--pilot", 1, "--store", finished.store).stdout


def test_output_is_utf8_in_any_locale(finished):
    command = [JSVC, "query", "SELECT chr(233) AS e", "--format", "csv", "--store", finished.store]
    assert subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}) == "e\r\né\r\n".encode()
