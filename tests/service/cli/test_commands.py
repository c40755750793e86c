"""The commands, on a study that has run."""

import csv
import io
import json
import shutil
import subprocess
import sys

import pytest
import tiny
from engines import ablation, trial
from plain import Plain
from studies import changed, jsvc, plain_rows, save

from jsvc.service import connect


def test_the_stored_tokens_are_the_plain_implementations(finished):
    plain = Plain(finished.spec["model"]["id"], tiny.random_lens(layers=range(1, 5)), tiny.VOCABULARY)
    rows = plain_rows(finished.store, "format, condition, prompt_ids, token_ids, edit_share")
    assert len(rows) == 12 * 2 * 4
    for form, condition, prompt_ids, token_ids, share in rows:
        if form == "chat" and condition != "control":
            edit = ablation(layers=(2, 3)) if condition == "ablated" else None
            expected = plain.generate(trial(tuple(prompt_ids), edit, new=5, stop_ids=(257,)))
            assert expected == (tuple(token_ids), pytest.approx(share, rel=1e-3))


def test_the_printed_results_and_the_tables_agree_with_the_rows(finished):
    database = connect(finished.store)
    accuracy = dict(
        database.sql("SELECT condition, avg(correct::INT) FROM generations WHERE format = 'raw' GROUP BY 1").fetchall()
    )
    ((estimate, low, high, n),) = database.sql("SELECT estimate, low, high, n FROM contrasts").fetchall()
    assert estimate == pytest.approx(accuracy["ablated"] - accuracy["control"]) and low < estimate < high and n == 12
    lines = {line.split()[0]: line for line in finished.result.stdout.splitlines() if line}
    assert f"{accuracy['control']:.1%}" in lines["raw.control"]
    assert f"[{100 * low:+.1f}, {100 * high:+.1f}]" in lines["specific"]
    assert "tokens/s" in finished.result.stderr and "left" in finished.result.stderr
    assert database.sql("SELECT fields ->> 'answer', dropped FROM items WHERE item = 'q1'").fetchall() == [("t", None)]
    ((tokens,),) = database.sql("SELECT sum(len(token_ids)) FROM generations").fetchall()
    assert database.sql("SELECT job, model, state, trials_done, tokens FROM jobs").fetchall() == [
        ("study", "tiny/llama", "done", 96, tokens)
    ]


@pytest.mark.usefixtures("without_ray")
def test_a_finished_job_runs_nothing_again_for_a_new_contrast_a_moved_lens_or_fewer_items(finished, tmp_path):
    store = shutil.copytree(finished.store, tmp_path / "results")
    changes = {
        "contrasts": {"new": "chat.ablated - chat.clean"},
        "lens": str(shutil.copy(finished.spec["lens"], tmp_path / "moved.pt")),
        "conditions.ablated.layers": [2, 3],
        "items.limit": 11,
    }
    result = jsvc("submit", save(tmp_path, changed(finished.spec, changes)), "--store", store)
    assert result.exit_code == 0 and "keeps 8 trials of this job that the spec no longer has" in result.stdout
    assert plain_rows(store) == plain_rows(finished.store)
    assert connect(store).sql("SELECT contrast, n, (SELECT count(*) FROM items) FROM contrasts").fetchall() == [
        ("new", 11, 12)
    ]


def test_status_and_list(finished):
    assert jsvc("status", "study", "--store", finished.store).stdout == finished.result.stdout
    assert "96/96" in jsvc("list", "--store", finished.store).stdout
    (listed,) = json.loads(jsvc("list", "--json", "--store", finished.store).stdout)
    assert listed == json.loads(jsvc("status", "study", "--json", "--store", finished.store).stdout)
    assert listed["models"][0]["provenance"]["layers"] == {"ablated": [2, 3], "control": [2, 3]}
    missing = jsvc("status", "stdy", "--store", finished.store)
    assert missing.exit_code == 2 and "Did you mean 'study'?" in missing.stderr


@pytest.mark.usefixtures("without_ray")
def test_validate_shows_a_prompt_and_the_count_without_weights_or_a_store(finished, tmp_path):
    shutil.copytree(finished.spec["model"]["id"], tmp_path / "bare", ignore=shutil.ignore_patterns("*.safetensors"))
    result = jsvc(
        "validate", save(tmp_path, changed(finished.spec, {"model.id": "bare"})), "--store", tmp_path / "none"
    )
    assert result.exit_code == 0 and not (tmp_path / "none").exists()
    assert "96 trials" in result.stdout and "0: why <|end|>\n<|turn|>assistant\nSo" in result.stdout


def test_query_formats(finished):
    def query(*arguments):
        return jsvc("query", *arguments, "--store", finished.store).stdout

    sql = "SELECT item, sum(seed) AS seeds, [1, 2] AS ids, NULL AS gap FROM generations GROUP BY 1 ORDER BY 1 LIMIT 1"
    assert json.loads(query(sql, "--format", "json")) == [{"item": "q0", "seeds": 2, "ids": [1, 2], "gap": None}]
    assert query(sql, "--format", "csv").splitlines() == ["item,seeds,ids,gap", 'q0,2,"[1, 2]",']
    assert query(sql).splitlines()[-1].split() == ["q0", "2", "[1,", "2]", "NULL"]
    assert all(name in query() for name in ("generations", "items", "contrasts", "jobs", "edit_share"))


def test_text_is_neither_markup_nor_an_escape_code_nor_a_formula(finished):
    sql = "SELECT '[/bold]:smile:' || chr(27) || '[2J' AS a, '=1+1' AS b, '-5' AS c"
    assert "[/bold]:smile:\\x1b[2J" in jsvc("query", sql, "--store", finished.store).stdout
    rows = list(csv.reader(io.StringIO(jsvc("query", sql, "--format", "csv", "--store", finished.store).stdout)))
    assert rows[1][1:] == ["'=1+1", "-5"]


@pytest.mark.parametrize("sql", ["SELEC 1", "SELECT nothing FROM jobs", "DROP VIEW jobs", "SELECT 1 AS a, 2 AS a"])
def test_a_bad_query_exits_2(finished, sql):
    result = jsvc("query", sql, "--json", "--store", finished.store)
    assert (result.exit_code, result.stdout) == (2, "") and result.stderr.startswith("Error: ")


@pytest.mark.parametrize("command", [["--help"], ["list"], ["status", "study"], ["query", "FROM jobs"]])
def test_the_light_commands_import_neither_torch_nor_ray(finished, command, monkeypatch):
    monkeypatch.setenv("JSVC_STORE", str(finished.store))
    program = "import sys; sys.modules.update(torch=None, ray=None, transformers=None)"
    program += "; from jsvc.service.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", program, *command], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
