"""The block of text that `jsvc doctor --run` prints. It is for a public bug report, so it names nobody."""

import getpass
import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from .finding import Finding

_SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|KEY|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 8  # TOKENIZERS_PARALLELISM=false is none.


def format_block(findings: Sequence[Finding]) -> str:
    """Return a line for each finding, in a Markdown fence so that they stay aligned when pasted."""
    width = max(len(finding.check) for finding in findings)
    lines = [f"{check:{width}}  {verdict:9}  {' '.join(detail.split())}" for check, verdict, detail in findings]
    bad = dict.fromkeys(finding.check for finding in findings if finding.is_bad)
    result = f"Not passed: {'; '.join(bad)}." if bad else "All that was tried passed."
    return "\n".join(["```text", "jsvc doctor --run", *lines, result, "```"])


def anonymous(findings: Sequence[Finding]) -> list[Finding]:
    """Take secrets, folders, addresses and names out of the findings that may quote an error."""
    return [finding._replace(detail=_scrub(finding.detail)) if finding.is_bad else finding for finding in findings]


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
    """Keep only those of a file's folders that lie within an installed package."""
    _, installed, within = folders[0].rpartition("-packages/")
    return within if installed else ".../"
