"""Talking to a cluster's head by Ray's Jobs API, which is plain HTTP, and the token that the head asks for.

Ray's own `JobSubmissionClient` imports all of Ray, has no time limits, sends the token through `http_proxy`, and lets
RAY_ADDRESS override the address that it is given.
"""

import http.client
import json
import os
import re
import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ...schemas.errors import InputError, RunError, first_line, quote

STOP_SECONDS = 30
"""How long a driver gets to end, before Ray kills it."""
ENDED = ("SUCCEEDED", "FAILED", "STOPPED")

_FIRST_SECONDS, _LATER_SECONDS = 10, 120
# Ray drops a package that no job has claimed, by default 600 s after it was last asked for.
_RENEW_SECONDS = 120


def token_path() -> Path:
    """Return the path of the token's file, where Ray's own commands look too."""
    return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()


def find_token() -> str | None:
    """Return the token in RAY_AUTH_TOKEN, else in its file, else None."""
    token = os.environ.get("RAY_AUTH_TOKEN") or (token_path().is_file() and token_path().read_text(errors="replace"))
    if token and not re.fullmatch(r"\s*[!-~]*\s*", token):
        raise InputError(f"the token in {token_source()} is not one line of ASCII. Copy it from the head again.")
    return (token or "").strip() or None


def make_token() -> str:
    """Write a new token to a file that only this user can read, and return it."""
    token_path().parent.mkdir(parents=True, exist_ok=True)
    token_path().touch(0o600)
    token_path().write_text(token := secrets.token_hex(32))
    return token


def token_source() -> str:
    """Say where the token comes from, for a message."""
    return "RAY_AUTH_TOKEN" if os.environ.get("RAY_AUTH_TOKEN") else repr(str(token_path()))


class JobsApiClient:
    """A client of one head. A submission is what Ray calls a job, and a package is a zip file that one can use."""

    def __init__(self, address: str, token: str | None = None) -> None:
        """Check the address and find the token. Nothing is sent yet."""
        self.address = (address if "://" in address else f"http://{address}").rstrip("/")
        try:
            if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", self.address, re.ASCII):
                raise ValueError
            self._url = urlsplit(self.address)
            self._host, self._port = self._url.hostname or "", self._url.port
        except ValueError:  # The value is not repeated, as there may be a secret in it.
            raise InputError("write the address as `jsvc up` printed it, such as http://127.0.0.1:8265.") from None
        self._token, self._reached = token or find_token(), False
        self._packages_asked: dict[str, float] = {}

    def _send(self, method: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        """Send one request directly, and return its status and body. No proxy or redirection may see the token."""
        kind = http.client.HTTPSConnection if self._url.scheme == "https" else http.client.HTTPConnection
        seconds = _LATER_SECONDS if self._reached else _FIRST_SECONDS
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        try:
            with closing(kind(self._host, self._port, timeout=seconds)) as connection:
                connection.request(method, self._url.path + path, body, headers)
                response = connection.getresponse()
                status, text = response.status, response.read()
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            cause = quote(getattr(error, "strerror", None) or first_line(error))
            if self._reached:
                raise RunError(f"lost the cluster at {self.address} ({cause}). If it is up, its jobs go on.") from None
            raise InputError(
                f"can't reach a cluster at {self.address} ({cause}). Check --address or JSVC_ADDRESS, that "
                "`jsvc up` has run there, and your SSH tunnel if it listens on loopback."
            ) from None
        if status in (401, 403):
            problem = f"refused the token in {token_source()}" if self._token else "needs a token"
            raise InputError(
                f"the cluster at {self.address} {problem}. Copy the head's ~/.ray/auth_token to "
                f"{str(token_path())!r}, or put it in RAY_AUTH_TOKEN."
            )
        return status, text

    def _ask(self, method: str, path: str, body: bytes | None = None) -> Any:
        """Return the JSON answer to a request that must succeed."""
        self.ray_version()
        status, text = self._send(method, path, body)
        if status != 200:
            said = text.decode(errors="replace").strip().rpartition("\n")[2]  # Ray sends a whole traceback.
            raise RunError(f"the cluster at {self.address} answered {status}: {said[:300]}")
        return json.loads(text or "null")

    def ray_version(self) -> str:
        """Return the head's version of Ray.

        This is always the first request, which tells a wrong address or token from a later fault.
        """
        if not self._reached:
            status, text = self._send("GET", "/api/version")
            if not (found := re.search(rb'"ray_version": ?"([\w.]+)"', text)):
                raise InputError(
                    f"{self.address} is not a Ray cluster that takes tokens (it answered {status}). "
                    "Give the address that `jsvc up` printed."
                )
            self._version, self._reached = found[1].decode(), True
        return self._version

    def nodes(self) -> list[dict[str, Any]]:
        """Return Ray's description of each living node."""
        found = self._ask("GET", "/api/v0/nodes?detail=1&limit=10000")["data"]["result"]["result"]
        return [node for node in found if node["state"] == "ALIVE"]

    def has_package(self, name: str) -> bool:
        """Return whether the head has the package. Asking also makes Ray keep it for a while."""
        self.ray_version()
        self._packages_asked[name] = time.monotonic()
        return self._send("GET", f"/api/packages/gcs/{name}")[0] == 200

    def put_package(self, name: str, archive: bytes) -> None:
        """Upload a package, and ask again for earlier ones, so that a lens's first piece lasts until its last."""
        self._ask("PUT", f"/api/packages/gcs/{name}", archive)
        for earlier, asked in list(self._packages_asked.items()):
            if time.monotonic() - asked >= _RENEW_SECONDS:
                self.has_package(earlier)

    def submit(self, title: str, command: str, packages: Sequence[str], metadata: Mapping[str, str]) -> str:
        """Start a shell command on the head, and return the submission's id, which Ray wants new each time."""
        submission = f"jsvc-{title}-{secrets.token_hex(6)}"
        environment = {
            "py_modules": [f"gcs://{name}" for name in dict.fromkeys(packages)],
            "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)},
        }
        body = {"submission_id": submission, "entrypoint": command, "runtime_env": environment, "metadata": metadata}
        self._ask("POST", "/api/jobs/", json.dumps(body).encode())
        return submission

    def describe(self, submission: str) -> dict[str, Any]:
        """Return Ray's record of the submission, which has its status and exit code."""
        return self._ask("GET", f"/api/jobs/{submission}")

    def output(self, submission: str) -> str:
        """Return all that the submission has printed so far."""
        return self._ask("GET", f"/api/jobs/{submission}/logs")["logs"]

    def running(self) -> dict[str, dict[str, str]]:
        """Return the metadata of each submission that has not ended, by its id."""
        jobs = [job for job in self._ask("GET", "/api/jobs/") if job["submission_id"] and job["status"] not in ENDED]
        return {job["submission_id"]: job["metadata"] or {} for job in jobs}

    def stop(self, submissions: Sequence[str]) -> None:
        """Stop the submissions, and wait until they have ended."""
        for submission in submissions:
            self._ask("POST", f"/api/jobs/{submission}/stop")
        deadline = time.monotonic() + 2 * STOP_SECONDS
        while left := [name for name in submissions if self.describe(name)["status"] not in ENDED]:
            if time.monotonic() > deadline:
                raise RunError(f"Ray has not stopped {left[0]} in {2 * STOP_SECONDS} s. Try again, or `jsvc down`.")
            time.sleep(0.2)

    def forget(self, submission: str) -> None:
        """Remove an ended submission from Ray's list."""
        self._ask("DELETE", f"/api/jobs/{submission}")
