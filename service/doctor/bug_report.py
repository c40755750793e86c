"""The block of text that `jsvc doctor --run` prints. It is for a public bug report, so it names nobody."""

import getpass
import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

Row = tuple[str, str, str]
"""A check, its verdict, and the details."""

_BAD = ("fault", "failed", "fell back")
_SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|KEY|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 8  # TOKENIZERS_PARALLELISM=false is none.


def passed(rows: Sequence[Row]) -> bool:
    return not any(verdict in _BAD for _, verdict, _ in rows)


def format_block(rows: Sequence[Row]) -> str:
    """One line for each check, in a Markdown fence so that it stays aligned when pasted."""
    width, bad = max(len(check) for check, _, _ in rows), [check for check, verdict, _ in rows if verdict in _BAD]
    lines = [f"{check:{width}}  {verdict:9}  {' '.join(detail.split())}" for check, verdict, detail in rows]
    result = f"Not passed: {'; '.join(dict.fromkeys(bad))}." if bad else "All that was tried passed."
    return "\n".join(["```text", "jsvc doctor --run", *lines, result, "```"])


def anonymous(rows: Sequence[Row]) -> list[Row]:
    """Take secrets, folders, addresses and names out of the rows that may quote an error."""
    return [(check, verdict, _scrub(detail) if verdict in _BAD else detail) for check, verdict, detail in rows]


def _scrub(text: str) -> str:
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, "<secret>")
    text = re.sub(r"\b\w+://\S+", "<url>", text)
    names = {platform.node(): "<host>", platform.node().partition(".")[0]: "<host>"}
    with suppress(OSError, KeyError, RuntimeError):  # A container's user may have neither a home nor a name.
        if (home := Path.home()).name:
            text = re.sub(rf"(?<![\w/]){re.escape(str(home))}\b", "/home", text)
        names[getpass.getuser()] = "<user>"
    text = re.sub(r"(?<![\w.>])/(?:[^\s/'\"]+/)+", _package_folders, text)
    text = re.sub(r"\b(?!127\.)\d{1,3}(\.\d{1,3}){3}\b", "<address>", text)
    for name in filter(None, names):
        text = re.sub(rf"(?<![a-zA-Z0-9<]){re.escape(name)}(?![a-zA-Z0-9])", names[name], text)
    return text


def _package_folders(folders: re.Match[str]) -> str:
    """Of a file's folders, keep those within an installed package."""
    _, installed, within = folders[0].rpartition("-packages/")
    return within if installed else ".../"
