"""Amazon's answer to a request in the wrong region, which SeaweedFS never gives, from a server on loopback."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from jsvc.schemas.errors import InputError
from jsvc.storage.store import Store


class Redirecting(BaseHTTPRequestHandler):
    def do_GET(self):
        body = b"<Error><Code>PermanentRedirect</Code><Message>Use another endpoint.</Message></Error>"
        self.send_response(301)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def test_a_bucket_in_another_region_is_refused_with_the_variable_to_set(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with HTTPServer(("127.0.0.1", 0), Redirecting) as server:
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with pytest.raises(InputError, match=r"PermanentRedirect.*Set AWS_REGION to the bucket's region"):
                Store("s3://bucket/results")
        finally:
            server.shutdown()
