"""What a store does, whether it is a folder or a bucket."""

import io
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from studies import snapshot

from jsvc.schemas.errors import InputError
from jsvc.schemas.runtime.records import JobRecord, ModelRecord
from jsvc.schemas.runtime.tables import TABLES
from jsvc.storage.sql import connect, query
from jsvc.storage.store import Store

ROW = {"item": "007", "format": "f", "condition": "c", "seed": 3, "token_ids": [1, 2], "text": "'; DROP"}
UNIT = "generations/job=job/model=org%2Fmodel/unit.parquet"


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.s3)])
def address(request, tmp_path):
    return str(tmp_path / "results") if request.param == "folder" else request.getfixturevalue("s3_store")


@pytest.fixture
def store(address):
    store = Store(address)
    store.commit("generations", "job", "org/model", "unit", [ROW])
    return store


def record(*models, job="job", **fields):
    return JobRecord(job=job, kind="generate", models=[ModelRecord(model=entry) for entry in models], **fields)


def contents(store):
    keys = [entry.path.removeprefix(f"{store.backend.base}/") for entry in store.backend.under("")]
    return {key.lstrip("/"): store.backend.get(key.lstrip("/")) for key in keys}


def test_a_unit_is_one_file_in_the_documented_place_with_its_format_version(store):
    assert list(contents(store)) == [UNIT]
    assert pq.read_schema(io.BytesIO(contents(store)[UNIT])).metadata[b"jsvc.format_version"] == b"1"


def test_a_store_is_opened_again_by_its_address(store, address):
    assert Store(address + "/").address == store.address == address
    assert Store(store.address).read("generations", "job", "org/model", ["item"]) == [{"item": "007"}]


def test_a_store_that_nobody_has_written_to_has_no_jobs_and_says_so(address):
    assert Store(address).records() == [] and not Store(address).is_held("job")
    with pytest.raises(InputError, match="there is no store at"):
        query(Store(address), "SELECT 1")


@pytest.mark.parametrize("folder", ["seed=1", "it's [a] *", "job=other/model=x"])
@pytest.mark.parametrize("model", ["0012", "a b/c%2F=é+", ".."])
def test_no_path_or_label_changes_what_the_views_show(address, folder, model):
    store = Store(f"{address}/{folder}")
    store.commit("generations", "epoch", model, "unit", [ROW])
    rows = query(store, "SELECT job, model, seed FROM generations").to_pylist()
    assert rows == [{"job": "epoch", "model": model, "seed": 3}]
    assert connect(store).sql("SELECT job, model, seed FROM generations").fetchall() == [("epoch", model, 3)]


def test_reading_takes_one_models_files_in_order_and_picks_columns_and_items(store):
    for n in range(40):
        store.commit("generations", "job", "org", f"{n:02}", [ROW | {"item": str(n)}])
    store.commit("generations", "job2", "org", "unit", [ROW])
    assert store.read("generations", "job", "org", ["item"]) == [{"item": str(n)} for n in range(40)]
    assert store.read("generations", "job", "org", ["seed", "item"], {"7", "x"}) == [{"seed": 3, "item": "7"}]
    assert store.read("generations", "job", "org", ["item"], []) == store.read("generations", "job", "none") == []


def test_replacing_drops_the_models_that_are_not_named(store):
    store.replace("items", "job", {"a/b": [{"item": "1", "fields": "{}"}], "c": [{"item": "2"}]})
    store.replace("items", "job", {"c": [{"item": "3", "fields": '{"x": 1}'}]})
    assert query(store, "SELECT model, item, fields.x::INT AS x FROM items").to_pylist() == [
        {"model": "c", "item": "3", "x": 1}
    ]


def test_the_jobs_table_follows_the_record(store):
    with store.hold("job"):
        for models in (["a", "b"], ["a", "b"], ["b"]):
            store.save_record(saved := record(*models, state="done", spec={"name": "job"}))
    assert store.record("job") == saved
    assert store.read("jobs", "job", "a") == [] and len(store.read("jobs", "job", "b")) == 1
    rows = query(store, "FROM jobs").to_pylist()
    assert rows == [{"job": "job", "model": "b"} | store.read("jobs", "job", "b")[0]]
    assert rows == connect(store).sql("FROM jobs").to_arrow_table().to_pylist()


def test_a_jobs_own_file_is_fetched_as_last_written(store, address):
    reader = Store(address)
    assert reader.fetch("job", "lens") is None
    for content in (b"one", b"two", b""):
        with store.writing("job", "lens") as path:
            path.write_bytes(content)
        assert reader.fetch("job", "lens").read_bytes() == content
    assert store.locate("job", "lens") == f"{address}/_jobs/job/lens"


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_write_that_fails_leaves_the_old_file_and_is_never_seen(store, failure):
    with store.writing("job", "lens") as path:
        path.write_bytes(b"whole")
    before = contents(store)
    with pytest.raises(failure), store.writing("job", "lens") as path:
        path.write_bytes(b"half")
        assert store.fetch("job", "lens").read_bytes() == b"whole"
        raise failure
    assert contents(store) == before and not path.exists()


def test_one_driver_holds_a_job_and_a_job_that_nobody_holds_is_not_running(store, address):
    other = Store(address)

    def states():
        return other.record("job").state, connect(other).sql("SELECT state FROM jobs").fetchall()[0][0]

    with store.hold("job"):
        store.save_record(record("org/model"))
        assert states() == ("running", "running")
        with pytest.raises(InputError, match="being run by another"), other.hold("job"):
            pass
        with other.hold("job2"):
            assert store.is_held("job")
    assert states() == ("interrupted", "interrupted") and not other.is_held("job")
    assert other.record("job").trials_done == 1


def test_deleting_a_job_leaves_the_others(store):
    store.commit("generations", "job2", "m", "unit", [ROW])
    store.save_record(record("m", job="job2", state="done"))
    others = {key: value for key, value in contents(store).items() if "job2" in key}
    store.save_record(record("org/model", state="done"))
    store.delete("job")
    assert contents(store) == others
    with pytest.raises(InputError, match=r"there is no job 'job' .* Did you mean 'job2'"):
        store.delete("job")


def test_a_record_from_a_newer_release_is_refused(store):
    store.save_record(record("m", format_version=2))
    with pytest.raises(InputError, match="newer jsvc"):
        connect(store)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:4] + data[99:]])
def test_a_damaged_file_is_named(store, damage):
    store.save_record(record("m", state="done"))
    for key, data in contents(store).items():
        store.backend.put(key, damage(data))
    with pytest.raises(InputError, match=r"unit\.parquet' is damaged"):
        store.read("generations", "job", "org/model")
    with pytest.raises(InputError, match=r"record\.json' is damaged"):
        store.record("job")


def test_a_query_starts_again_when_a_file_is_replaced_under_it(store, monkeypatch):
    records = store.records
    late = [[ROW] * 3]

    def records_and_a_commit():  # A query reads these after it has listed the files, and before it opens them.
        while late:
            store.commit("generations", "job", "org/model", "unit", [ROW | {"text": "longer " * 9}, *late.pop()])
        return records()

    monkeypatch.setattr(store, "records", records_and_a_commit)
    assert query(store, "SELECT count(text) AS n FROM generations").to_pylist() == [{"n": 4}]


def test_a_table_without_files_has_its_columns(store):
    assert query(store, "SELECT job, contrast, estimate FROM contrasts").num_rows == 0
    for table in TABLES:
        described = f"SELECT column_name, column_type FROM (DESCRIBE {table})"
        assert query(store, described).to_pylist() == connect(store).sql(described).to_arrow_table().to_pylist()


@pytest.mark.parametrize(
    "sql",
    [
        "COPY (SELECT 1) TO '{root}/generations/job=job/model=org%2Fmodel/unit.parquet'",
        "SELECT 1; COPY (SELECT 1) TO '{root}/new.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{root}/new.csv'",
        "EXPORT DATABASE '{root}/new'",
        "ATTACH '{root}/new.db'",
        "CREATE TABLE t AS SELECT 1",
        "DELETE FROM generations",
        "SET enable_external_access = true",
        "SELECT * FROM query('COPY (SELECT 1) TO ''{root}/new.csv''')",
        "SELECT * FROM enable_logging(storage = 'file', storage_path = '{root}/new')",
        "SELECT * FROM enable_profiling(format = 'json', save_location = '{root}/new.json')",
        "WITH w AS (COPY (SELECT 1) TO '{root}/new.csv') SELECT 1",
        "WITH w AS (COPY (SELECT 1) TO '{local}/new.csv') SELECT 1",
        "SELECT * FROM read_text('{local}/secret.txt')",
        "SELECT * FROM read_text('{root}/../secret.txt')",
        "SELECT * FROM read_text('{root}-beside/secret.txt')",
        "",
    ],
)
def test_a_query_can_neither_write_nor_read_beyond_the_store(store, sql, tmp_path):
    (tmp_path / "results-beside").mkdir()
    for folder in (tmp_path, tmp_path / "results-beside"):
        (folder / "secret.txt").write_text("x")
    before = contents(store), snapshot(tmp_path)
    with pytest.raises(InputError):
        query(store, sql.format(root=store.address, local=tmp_path))
    assert (contents(store), snapshot(tmp_path)) == before


@pytest.mark.parametrize(
    "sql",
    ["DESCRIBE generations", "SUMMARIZE generations", "FROM generations -- a note", "SELECT now();", "FROM range(2)"],
)
def test_the_other_ways_of_reading_work(store, sql):
    assert query(store, sql).to_pylist()


def test_the_store_is_the_argument_else_the_variable_else_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("JSVC_STORE", raising=False)
    assert Store().address == str(tmp_path / "results")
    monkeypatch.setenv("JSVC_STORE", "elsewhere")
    assert (Store().address, Store(Path("given")).address) == (str(tmp_path / "elsewhere"), str(tmp_path / "given"))


@pytest.mark.parametrize("scheme", ["gs", "https", "file"])
def test_other_schemes_are_refused(scheme):
    with pytest.raises(InputError, match=f"s3://bucket/prefix, and can't begin '{scheme}://'"):
        Store(f"{scheme}://bucket/results")
