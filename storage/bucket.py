"""A store's files under a prefix of an S3 bucket. Keys are paths within the store."""

import atexit
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from ..schemas.errors import InputError, first_line
from .atomic import atomically
from .lease import Lease

_ADDRESS = re.compile(r"s3://([\w.-]+(?:/(?!\.\.?(?:/|$))[^/?#]+)*)/*", re.IGNORECASE)
_ONE_REQUEST = 8 << 20  # Arrow uploads anything from 10 MB in parts.
_CHUNK = 80 << 20
_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_REMEDIES = {
    "NO_SUCH_BUCKET": "Check the bucket's name, or create it",
    # Amazon answers a request to the wrong region with a redirection, whose text does not have that word.
    "region|PermanentRedirect|status 301": "Set AWS_REGION to the bucket's region",
    "NETWORK_CONNECTION|TIMEOUT": "Check AWS_ENDPOINT_URL, the network, and that the server is up",
    "ACCESS|SIGNATURE|[Tt]oken": "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and what that key may do",
}


class Bucket:
    """The backend of a store on S3. It has the same methods as `Folder`."""

    def __init__(self, address: str) -> None:
        # Neither refusal repeats the value, in which there may be a secret.
        if not (match := _ADDRESS.fullmatch(address)):
            raise InputError(
                "write the store as s3://bucket/prefix, with no key, options, or empty or dotted parts. "
                "The server and the key come from AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None
        if endpoint and not re.fullmatch(r"https?://[^@?#\s]+", endpoint):
            raise InputError("write AWS_ENDPOINT_URL as https://host:port or http://host:port, with no key in it.")
        if endpoint and os.environ.get("AWS_ACCESS_KEY_ID"):
            # With the server and the key given, the client would still ask a cloud's metadata address for a region.
            os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        self.base = match[1]
        self.address = f"s3://{self.base}"
        self._endpoint = endpoint and endpoint.rstrip("/")
        self._fetched: dict[str, object] = {}
        # Each request is tried three times. Opening late lets a small object go up in one request, not three.
        self.filesystem = self._client(request_timeout=5, allow_delayed_open=True)
        try:
            self.exists()  # Now, because some servers answer a write to a misspelt bucket by creating it.
        except OSError as error:
            raise InputError(f"can't open the store {self.address!r}: {self.explain(error)}.") from None

    def _client(self, **options: object) -> fs.S3FileSystem:
        return fs.S3FileSystem(endpoint_override=self._endpoint, connect_timeout=3, **options)

    def exists(self) -> bool:
        """Return whether there is a store here."""
        return bool(self._list(self.base, recursive=False))

    def explain(self, error: BaseException) -> str:
        """Return an error's cause and remedy, without secrets.

        The text may go into a job's record, and some servers repeat the key in theirs.
        """
        _, from_server, said = first_line(error).partition("AWS Error ")
        if not from_server:
            return first_line(error)
        said = re.sub(r" \(Request ID: [^)]*\)", "", said).rstrip(".")
        remedy = next((f". {remedy}" for signs, remedy in _REMEDIES.items() if re.search(signs, said)), "")
        for name in _SECRETS:
            if secret := os.environ.get(name):
                said = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", f"${name}", said)
        return f"at {self._endpoint or 'AWS'}, {said}{remedy}"

    def under(self, folder: str) -> list[fs.FileInfo]:
        """Return the files in a folder of the store, at any depth."""
        return [entry for entry in self._list(f"{self.base}/{folder}", recursive=True) if entry.is_file]

    def _list(self, path: str, recursive: bool) -> list[fs.FileInfo]:
        try:
            return self.filesystem.get_file_info(fs.FileSelector(path, recursive=recursive))
        except FileNotFoundError:  # `allow_not_found` would pass over a missing bucket too.
            return []

    def get(self, key: str) -> bytes | None:
        """Return a file's bytes, or None if it is missing.

        Arrow asks for the size first, so an object that is replaced just then may come back cut short.
        """
        try:
            with self.filesystem.open_input_file(f"{self.base}/{key}") as file:
                return file.read()
        except FileNotFoundError:
            return None

    def put(self, key: str, data: bytes | pa.Buffer) -> None:
        """Write a file, whole or not at all."""
        # Arrow can't abandon an upload: closing or dropping the stream publishes whatever it has been given. So the
        # bytes are all there beforehand, and go up on a thread, where no Ctrl-C or signal handler can come between.
        with self._changing(key), ThreadPoolExecutor(1) as thread:
            thread.submit(self._upload, f"{self.base}/{key}", pa.py_buffer(data)).result()

    def _upload(self, path: str, data: pa.Buffer) -> None:
        # Opened late, a large upload that fails to begin would be closed as an empty object. Once it has begun,
        # Arrow remembers a part that failed in the background, and then does not complete it.
        client = self.filesystem if data.size < _ONE_REQUEST else self._client(request_timeout=20)
        with client.open_output_stream(path, compression=None) as stream:
            for start in range(0, data.size, _CHUNK):
                if start:
                    stream.flush()  # Arrow copies the parts that wait, which would come to the whole of a lens.
                stream.write(data[start : start + _CHUNK])

    def fetch(self, key: str) -> Path | None:
        """Return the path of a local copy of a file, or None if it is missing.

        The copy lasts as long as the process, and is downloaded again only if the object has changed.
        """
        path, local = f"{self.base}/{key}", self._scratch / key
        for _ in range(4):
            try:
                source = self.filesystem.open_input_file(path)
            except FileNotFoundError:
                return None
            with source:
                # After a download too: it takes many requests, between which the object may have been replaced.
                if self._fetched.get(key) == source.metadata():
                    return local
                with atomically(local) as scratch, scratch.open("wb") as copy:
                    shutil.copyfileobj(source, copy, _CHUNK)
                self._fetched[key] = source.metadata()
        raise OSError("it keeps changing. Wait for the job that writes it")

    @contextmanager
    def writing(self, key: str) -> Iterator[Path]:
        """Yield a local path to write, which becomes the file at `key` when the block ends."""
        local = self._scratch / "outgoing" / key
        try:
            with atomically(local) as scratch:
                yield scratch
            with pa.memory_map(str(local)) as file:
                self.put(key, file.read_buffer())
        finally:
            local.unlink(missing_ok=True)

    @cached_property
    def _scratch(self) -> Path:
        folder = tempfile.mkdtemp(prefix="jsvc-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def remove(self, folder: str) -> None:
        """Delete a folder and all in it, if it exists."""
        with self._changing(folder), suppress(FileNotFoundError):
            self.filesystem.delete_dir(f"{self.base}/{folder}")

    def discard(self, key: str) -> None:
        """Delete a file, if it exists."""
        with self._changing(key), suppress(FileNotFoundError):
            self.filesystem.delete_file(f"{self.base}/{key}")

    @contextmanager
    def _changing(self, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(f"can't write '{self.address}/{key}': {self.explain(error)}") from None

    def lock(self, job: str) -> Lease:
        """Return the job's lock, not yet acquired."""
        return Lease(self, job)
