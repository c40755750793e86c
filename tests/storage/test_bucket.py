"""What only a store on S3 does: its addresses, its faults, and what it costs in requests."""

import os
import signal
import socket
import threading
from pathlib import Path

import pytest
import s3server

from jsvc.schemas.errors import InputError
from jsvc.schemas.runtime.records import JobRecord, ModelRecord
from jsvc.storage.sql import query
from jsvc.storage.store import Store

pytestmark = pytest.mark.s3

LARGE = 25 << 20  # Three parts.


def write(store, data):
    with store.writing("job", "lens") as path:
        path.write_bytes(data)


def record(**fields):
    return JobRecord(job="job", kind="generate", models=[ModelRecord(model="m")], **fields)


@pytest.mark.parametrize(
    "address",
    ["s3://", "s3://key:hidden@bucket/a", "s3://bucket/a?secret_key=hidden", "s3://bucket//a", "s3://bucket/../a"],
)
def test_a_bad_address_is_refused_and_not_repeated(s3, address):
    with pytest.raises(InputError, match="write the store as s3://bucket/prefix") as refusal:
        Store(address)
    assert "hidden" not in str(refusal.value)


def test_an_address_that_went_through_path_does_not_become_a_folder(s3):
    with pytest.raises(InputError, match="write the store as s3://bucket/prefix"):
        Store(Path(s3))


def test_a_missing_bucket_is_refused_and_not_created(s3):
    with pytest.raises(InputError, match=r"'s3://absent/a'.*does not exist\. Check the bucket's name, or create it"):
        Store("s3://absent/a")
    assert not s3server.client().get_file_info("absent").type


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("AWS_ACCESS_KEY_ID", "hidden", "INVALID_ACCESS_KEY_ID.*Check AWS_ACCESS_KEY_ID"),
        ("AWS_SECRET_ACCESS_KEY", "hidden", "SIGNATURE_DOES_NOT_MATCH.*Check AWS_ACCESS_KEY_ID"),
        ("AWS_ENDPOINT_URL", "http://key:hidden@127.0.0.1:{port}", "write AWS_ENDPOINT_URL as"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:{port}", "write AWS_ENDPOINT_URL as"),
        ("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:{port}", "at http://127.0.0.1:{port}, .*Check AWS_ENDPOINT_URL"),
    ],
)
def test_a_wrong_key_or_endpoint_is_refused_with_the_remedy(s3, monkeypatch, variable, value, message):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        monkeypatch.setenv(variable, value.format(port=port))
        with pytest.raises(InputError, match=message.format(port=port)) as refusal:
            Store(s3)
    assert "hidden" not in str(refusal.value)


def test_a_key_that_a_server_repeats_is_left_out(s3):
    said = OSError(f"AWS Error ACCESS_DENIED: {os.environ['AWS_ACCESS_KEY_ID']} may not")
    assert "ACCESS_DENIED: $AWS_ACCESS_KEY_ID may not" in Store(s3).backend.explain(said)


def test_an_outage_fails_a_write_and_a_read_each_in_its_way_and_blames_no_file(s3_store, relay):
    store = Store(s3_store)
    store.commit("generations", "job", "m", "first", [{"item": "1"}])
    relay.cut = lambda request: ".parquet" in request
    with pytest.raises(OSError, match=r"can't write 's3://.*second\.parquet'.*that the server is up"):
        store.commit("generations", "job", "m", "second", [{"item": "2"}])
    with pytest.raises(InputError, match=r"can't read 's3://.*first\.parquet'.*that the server is up"):
        store.read("generations", "job", "m")
    with pytest.raises(InputError, match="that the server is up"):
        query(store, "FROM generations")
    relay.cut = lambda request: False
    assert store.read("generations", "job", "m", ["item"]) == [{"item": "1"}]


@pytest.mark.parametrize("step", ["?uploads", "partNumber=2", "partNumber=3"])
def test_an_upload_that_fails_part_way_leaves_the_old_object(s3_store, relay, step):
    store = Store(s3_store)
    write(store, b"old")
    relay.cut = lambda request: step in request
    with pytest.raises(OSError, match="can't write"):
        write(store, os.urandom(LARGE))
    assert store.fetch("job", "lens").read_bytes() == b"old"


def test_ctrl_c_during_an_upload_does_not_publish_a_part_of_it(s3_store, relay, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr("jsvc.storage.bucket._CHUNK", 10 << 20)
    store, data = Store(s3_store), os.urandom(LARGE)
    main = threading.main_thread().ident
    relay.cut = lambda request: "partNumber=1" in request and signal.pthread_kill(main, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        write(store, data)
    assert store.fetch("job", "lens").read_bytes() == data


def once_before(relay, wanted, action):
    def cut(request):
        if wanted(request):
            relay.cut = lambda request: False
            action()

    relay.cut = cut


def test_a_record_that_grows_while_it_is_read_is_not_taken_for_damaged(s3_store, relay):
    store = Store(s3_store)
    store.save_record(record(state="done"))
    longer = record(state="done", warnings=["a warning"])
    once_before(relay, lambda request: request.startswith("GET"), lambda: store.save_record(longer))
    assert store.record("job") == longer


def test_a_file_that_is_replaced_during_its_download_is_not_a_mixture(s3_store, relay):
    store = Store(s3_store)
    write(store, b"old")
    once_before(relay, lambda request: request.startswith("GET"), lambda: write(store, b"newer"))
    assert store.fetch("job", "lens").read_bytes() == b"newer"


def test_what_a_driver_repeats_takes_few_requests(s3_store, relay):
    def requests(action):
        relay.requests.clear()
        action()
        return [request.split()[0] for request in relay.requests if "_leases" not in request]

    store = Store(s3_store)
    with store.hold("job"):
        store.save_record(record())
        assert requests(lambda: store.save_record(record())) == ["PUT", "PUT"]
        for n in range(10):
            assert requests(lambda: store.commit("generations", "job", "m", str(n), [{"item": "1"}])) == ["PUT"]  # noqa: B023
        assert len(requests(lambda: store.read("generations", "job", "m", ["item", "fingerprint"]))) <= 1 + 2 * 10
        write(store, b"lens")
        store.fetch("job", "lens")
        assert requests(lambda: store.fetch("job", "lens")) == ["HEAD"]
