"""A real S3 server on loopback, SeaweedFS, for the tests that are marked `s3`."""

import json
import os
import re
import secrets
import select
import shutil
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from pyarrow import fs

BUCKET = "bucket"
_PORTS = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def client(**options):
    """Of the server that the AWS variables name."""
    return fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], **options)


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """An empty store, `s3://bucket/prefix`, with the AWS variables set. Tests share it: see `s3_store`."""
    weed = shutil.which(os.environ.get("WEED") or Path(__file__).parents[2] / ".venv-s3/bin/weed")
    if not weed:
        pytest.fail("There is no S3 server. Run `make test-s3`, or name SeaweedFS's program with WEED=/path/to/weed.")
    folder, key, secret = tmp_path_factory.mktemp("s3"), secrets.token_hex(10), secrets.token_hex(20)
    identity = {"name": "tests", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = dict(zip(_PORTS, free_ports(len(_PORTS)), strict=True))
    command = [
        Path(weed).absolute(),
        *("server", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256"),
        *("-volume.max=32", "-volume.minFreeSpace=0"),
        *(f"{flag}={port}" for flag, port in ports.items()),
    ]
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['-s3.port']}",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        for name in [name for name in os.environ if name.startswith("AWS_")]:  # These may lead to a real account.
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        own = {"HOME": str(folder), "TMPDIR": str(folder)}
        server = subprocess.Popen(command, cwd=folder, env=own, stdout=log, stderr=log)
        try:
            _make_bucket(server, folder / "log")
            yield f"s3://{BUCKET}/{secrets.token_hex(4)}"
        finally:
            server.kill()
            server.wait()
            for port in ports.values():  # It puts a Unix socket beside each port, and only in /tmp.
                for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    leftover.unlink()


@pytest.fixture
def s3_store(s3):
    """An empty store that is this test's alone."""
    return f"{s3}-{secrets.token_hex(4)}"


def _make_bucket(server, log):
    """The server is up once it takes an object."""
    deadline, files = time.monotonic() + 90, client(allow_bucket_creation=True)
    while True:
        try:
            files.create_dir(BUCKET)
            with files.open_output_stream(f"{BUCKET}/up") as stream:
                stream.write(b"up")
            return
        except OSError as error:
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"The S3 server did not start: {error}\n{log.read_text()[-3000:]}")
            time.sleep(0.2)


class Relay(socketserver.ThreadingTCPServer):
    """Stands between a client and the server, notes each request's first line, and hangs up where `cut` says so."""

    daemon_threads, request_queue_size = True, 64

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), _Relaying)
        self.target = ("127.0.0.1", urlsplit(endpoint).port)
        self.requests, self.cut = [], lambda request: False


class _Relaying(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.target) as server, suppress(OSError):
            while True:
                source = select.select([self.request, server], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                if source is self.request and (line := re.match(rb"([A-Z]+ /\S*) HTTP/1", data)):
                    self.server.requests.append(request := line[1].decode())
                    if self.server.cut(request):
                        return
                (server if source is self.request else self.request).sendall(data)


@pytest.fixture
def relay(s3, monkeypatch):
    """Stores that are opened after this go through a `Relay`."""
    with Relay(os.environ["AWS_ENDPOINT_URL"]) as relay:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{relay.server_address[1]}")
        threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
        yield relay
        relay.shutdown()
