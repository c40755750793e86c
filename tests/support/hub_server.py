"""A server on loopback that answers as the Hub does, and small stand-ins for the known data sets."""

import hashlib
import io
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from huggingface_hub import constants

ROUTE = (
    r"(/api)?(/datasets|/models)?/(?P<id>[^/]+/[^/]+)"
    r"(/(?P<verb>revision|tree|resolve)/(?P<revision>[^/]+)(/(?P<file>.+))?)?"
)


def parquet(rows):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def card(*configs):
    return f"---\n{yaml.safe_dump({'configs': list(configs)})}---\n# A card\n".encode()


def config(name, **splits):
    return {"config_name": name, "data_files": [{"split": split, "path": path} for split, path in splits.items()]}


def sums(label):
    return [
        {"id": a, "instance": b, "question": f"{label}: {a} + {b}?", "answer": f"Add.\n#### {a + b}"}
        for b in range(2)
        for a in range(3)
    ]


def article(title):
    return [{"text": text} for text in ("", f" = {title} = \n", "", f" {title} " + "flows on . " * 60 + "\n")]


KNOWN = {
    "openai/gsm8k": {
        "README.md": card(*(config(c, train=f"{c}/train-*", test=f"{c}/test-*") for c in ("main", "socratic"))),
        **{
            f"{c}/{s}-00000-of-00001.parquet": parquet([{"question": f"{c} {s}", "answer": "#### 1"}])
            for c in ("main", "socratic")
            for s in ("train", "test")
        },
    },
    "HuggingFaceH4/MATH-500": {
        "README.md": b"---\npretty_name: MATH-500\n---\n",
        "test.jsonl": jsonl([{"problem": "2 + 2", "answer": "4", "level": 1, "unique_id": "test/algebra/1.json"}]),
    },
    "HuggingFaceH4/aime_2024": {
        "README.md": card(config("default", train="data/train-*")),
        "data/train-00000-of-00001.parquet": parquet([{"id": 60, "problem": "5 * 5", "answer": "025"}]),
    },
    "apple/GSM-Symbolic": {f"{c}/test.jsonl": jsonl(sums(c)) for c in ("main", "p1", "p2")},
    "Salesforce/wikitext": {
        "README.md": card(config("wikitext-103-raw-v1", train="wikitext-103-raw-v1/train-*")),
        "wikitext-103-raw-v1/train-00000-of-00002.parquet": parquet(article("Rhine") + article("Nile")),
        "wikitext-103-raw-v1/train-00001-of-00002.parquet": parquet(article("Volga")),
    },
}


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions, self.downloads, self.refused = {}, [], set()

    def push(self, repository, files):
        files = {".gitattributes": b"*.parquet filter=lfs\n", **files}
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.revisions[repository, "main"] = self.revisions[repository, commit] = (commit, files)
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        route = re.fullmatch(ROUTE, unquote(urlsplit(self.path).path))
        if not route or (route["id"], "main") not in self.server.revisions:
            return self._send(404, b"", {"X-Error-Code": "RepoNotFound"})
        commit, files = self.server.revisions.get((route["id"], route["revision"] or "main"), (None, {}))
        if not commit:
            return self._send(404, b"", {"X-Error-Code": "RevisionNotFound"})
        hashes = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if route["verb"] == "tree":
            tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": hashes[name]} for name in files]
            return self._send(200, json.dumps(tree[::-1]).encode())
        if route["verb"] != "resolve":
            return self._send(200, json.dumps({"id": route["id"], "sha": commit}).encode())
        name = route["file"]
        if name in self.server.refused:
            return self._send(403, b"", {"X-Error-Code": "GatedRepo"})
        if name not in files:
            return self._send(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if self.command == "GET":
            self.server.downloads.append(name)
        return self._send(200, files[name], {"X-Repo-Commit": commit, "ETag": f'"{hashes[name]}"'})

    do_HEAD = do_GET

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(home, monkeypatch):
    """A Hub with the known data sets, which this process and its children use, with an empty cache under `home`."""
    with Hub() as hub:
        for repository, files in KNOWN.items():
            hub.push(repository, files)
        hub.cache = home / "hub"
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_"))]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(home))
        # The client read its environment when it was imported.
        for name, value in {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(hub.cache),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
