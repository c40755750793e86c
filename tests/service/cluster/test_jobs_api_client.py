"""Uploads to a head, against a server on loopback that keeps packages as Ray does, by a clock that the test moves."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from jsvc.service.cluster.jobs_api_client import JobsApiClient
from jsvc.service.remote import file_transfer

KEPT_SECONDS, UPLOAD_SECONDS = 600, 100


class Packages(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/api/version":
            return self.answer(200, b'{"ray_version": "2.61.0"}')
        self.server.asked[self.path] = self.server.now
        return self.answer(200 if self.path in self.server.stored else 404)

    def do_PUT(self):
        server = self.server
        self.rfile.read(int(self.headers["Content-Length"]))
        server.now += UPLOAD_SECONDS
        server.stored = {path for path in {*server.stored, self.path} if server.now - server.asked[path] < KEPT_SECONDS}
        self.answer(200)

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Packages) as server:
        server.now, server.asked, server.stored = 0, {}, set()
        monkeypatch.setattr("jsvc.service.cluster.jobs_api_client.time", SimpleNamespace(monotonic=lambda: server.now))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_lenss_first_piece_outlasts_an_upload_that_takes_longer_than_ray_keeps_one(server, tmp_path, monkeypatch):
    monkeypatch.setattr(file_transfer, "PIECE_BYTES", 1)
    (lens := tmp_path / "lens.pt").write_bytes(bytes(range(20)))
    pieces = file_transfer.send_file(JobsApiClient(f"127.0.0.1:{server.server_port}", "token"), lens)
    assert server.now > 3 * KEPT_SECONDS
    assert (
        server.stored == {f"/api/packages/gcs/{file_transfer.package(piece)}" for piece in pieces} and len(pieces) == 20
    )
