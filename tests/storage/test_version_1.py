"""What the first release stored still opens, whole."""

import shutil
from pathlib import Path

import pyarrow.parquet
import pytest

from jsvc.service import query, regrade, report, status, submit

FOLDER = Path(__file__).with_name("version-1")


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(FOLDER / "store", tmp_path / "store")


def test_its_tables_and_its_record_are_read_reported_and_graded_again(store):
    counts = {"generations": 6, "readouts": 6, "ranks": 6, "edits": 8, "items": 2, "contrasts": 2, "jobs": 1}
    assert {table: len(query(f"FROM {table}", store)) for table in counts} == counts
    before = status("old", store)
    assert "Rank by layer" in report("old", store).read_text()
    result = regrade("old", store)
    assert (result.trials, result.changed, result.record.contrasts) == (6, 0, before.contrasts)


@pytest.mark.slow
def test_its_fingerprints_still_hold_so_that_nothing_runs_again(store, without_ray):
    (record,) = submit(FOLDER / "spec.yaml", store)
    assert (record.state, record.trials_done) == ("done", 6)


def test_its_macros_work_and_its_verdicts_are_marked_until_they_are_given_anew(store):
    assert query("FROM cells('old')", store)["trials"].to_pylist() == [2, 2, 2]
    assert "An earlier jsvc gave these verdicts" in status("old", store).result_warnings[0]
    assert regrade("old", store).record.result_warnings == status("old", store).result_warnings == []


def test_its_methods_describe_the_present_grader_only_once_that_has_graded_it(store):
    assert "An earlier version of" in (page := report("old", store).read_text()) and "denied or hedged" not in page
    regrade("old", store)
    assert "denied or hedged" in (page := report("old", store).read_text()) and "An earlier version of" not in page


@pytest.mark.slow
def test_half_of_its_job_resumes_with_no_trial_made_twice(store, units):
    sql = "SELECT item, condition, fingerprint, token_ids FROM generations ORDER BY ALL"
    whole, lost = query(sql, store), next(store.glob("generations/*/*/*.parquet"))
    (item,) = set(pyarrow.parquet.read_table(lost, columns=["item"], partitioning=None)["item"].to_pylist())
    lost.unlink()
    submit(FOLDER / "spec.yaml", store)
    assert [trial.item for unit in units for trial in unit.trials if not trial.readout] == [item] * 3
    assert query(sql, store) == whole
