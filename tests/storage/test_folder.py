"""What only a store in a folder does, and what it does on a full disk."""

import json
import shutil
import subprocess
import sys

import duckdb
import pytest

from jsvc.storage.atomic import atomically
from jsvc.storage.sql import connect, query
from jsvc.storage.store import Store


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    store.commit("generations", "job", "org/model", "unit", [{"item": "007"}])
    return store


def test_a_plain_duckdb_reads_the_documented_layout(store):
    plain = f"read_parquet('{store.address}/generations/**/*.parquet', hive_partitioning=true, union_by_name=true)"
    assert duckdb.sql(f"SELECT job, model, item FROM {plain}").fetchall() == [("job", "org/model", "007")]


def test_a_connection_sees_later_commits(store):
    connection = connect(store)
    store.commit("generations", "job", "org/model", "later", [{"item": "008"}])
    assert connection.sql("SELECT item FROM generations ORDER BY 1").fetchall() == [("007",), ("008",)]


def test_what_a_kill_between_write_and_commit_left_is_not_read_and_the_next_driver_clears_it(store, tmp_path):
    writing = atomically(tmp_path / "generations/job=job/model=org%2Fmodel/late.parquet")
    scratch = writing.__enter__()
    scratch.write_bytes(b"half")
    assert query(store, "SELECT item FROM generations").to_pylist() == [{"item": "007"}]
    with store.hold("job"):
        assert not scratch.exists()


# It reports from within, because the small disk exists only for this process.
FILL = """
import json, os, pathlib, resource, sys
import numpy, safetensors.numpy
from jsvc.schemas.runtime.records import JobRecord, ModelRecord
from jsvc.storage.sql import query
from jsvc.storage.store import Store

def write_lens(size):
    with store.writing("job", "lens") as path:
        safetensors.numpy.save_file({"J.0": numpy.zeros(size)}, path)

def commit(unit, size):
    store.commit("generations", "job", "m", unit, [{"item": unit, "text": os.urandom(size).hex()}])

def save_record(size):
    store.save_record(JobRecord(job="job", kind="generate", models=[ModelRecord(model="m")], warnings=["w" * size]))

def files():
    return {path: path.read_bytes() for path in pathlib.Path(store.address).rglob("*") if path.is_file()}

store, errors = Store(sys.argv[1]), []
if sys.argv[2] == "limit":
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 18, 1 << 18))
with store.hold("job"):
    write_lens(1), save_record(1), commit("first", 1)
    before = files()
    for write in (lambda size: commit("second", size), write_lens, save_record):
        try:
            write(1 << 20)
        except OSError as error:
            errors.append(str(error))
    assert files() == before
with store.hold("job"):
    commit("third", 1)
print(json.dumps([errors, query(store, "SELECT item FROM generations ORDER BY 1")["item"].to_pylist()]))
"""


@pytest.mark.parametrize(
    ("disk", "cause"), [("tmpfs", "No space left on device. Free some space there"), ("limit", "File too large")]
)
def test_a_full_disk_is_named_with_the_file_and_costs_nothing_that_was_committed(tmp_path, disk, cause):
    mounted = []
    if disk == "tmpfs":
        mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=256k tmpfs "$0" && exec "$@"', tmp_path]
        if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
            pytest.skip("needs a user namespace, to mount a small disk")
    done = subprocess.run([*mounted, sys.executable, "-Bc", FILL, tmp_path, disk], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    errors, items = json.loads(done.stdout)
    files = ["generations/job=job/model=m/second.parquet", "_jobs/job/lens", "_jobs/job/record.json"]
    assert errors == [f"can't write '{tmp_path / file}': {cause}" for file in files]
    assert items == ["first", "third"]
