"""Writing a file so that it appears whole or not at all."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Not `.parquet`: a reader's `*.parquet` matches hidden files too.
PARTIAL = ".partial"


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write, which replaces `path` once the block has ended and the bytes are on disk."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb") as file:
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except Exception as error:
        # A failed `write` does not say which file it was, and safetensors does not even raise an OSError.
        in_text = re.search(r"\(os error (\d+)\)", str(error))
        code = int(in_text[1]) if in_text else getattr(error, "errno", None)
        if not code:
            raise
        remedy = ". Free some space there" if code in (errno.ENOSPC, errno.EDQUOT) else ""
        raise OSError(f"can't write {str(path)!r}: {os.strerror(code)}{remedy}") from error
