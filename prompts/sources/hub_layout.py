"""Which files of a Hub data set make up each config and split: as its card says, or else as their names do."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any

from fsspec.utils import glob_translate  # type: ignore[import-untyped]

from .files.item_files import SEPARATORS, TYPED_SUFFIXES

Splits = dict[str, list[str]]
"""Each split's files, in the order of their rows."""

_SPLIT_WORDS = {"training": "train", "testing": "test"} | dict.fromkeys(("valid", "val", "dev"), "validation")
_SPLIT_WORDS |= {split: split for split in _SPLIT_WORDS.values()}
_SHARD = re.compile(r"(?P<stem>.*)-[0-9]{5}-of-(?P<count>[0-9]{5})(?P<suffix>\.\w+)")
_NOT_DATA = re.compile(r"(^|/)(\.|(config|state|dataset_infos?|dataset_dict)\.json$)|\.md$")


def data_files(listing: Collection[str]) -> list[str]:
    """Return the files of a listing that may hold data, with every shard that their names imply.

    A shard that a cache lacks is thus an error, and not fewer rows.
    """
    files = {name for name in listing if not _NOT_DATA.search(name)}
    series = {shard.groups() for name in files if (shard := _SHARD.fullmatch(name))}
    for stem, count, suffix in series:
        first = 1 if f"{stem}-{count}-of-{count}{suffix}" in files else 0
        files |= {f"{stem}-{first + number:05}-of-{count}{suffix}" for number in range(int(count))}
    return sorted(files)


def configs_by_name(files: list[str]) -> dict[str, Splits]:
    """Return the configs of a data set whose card lists none. Each folder is one, so that variants are never mixed."""
    configs: dict[str, list[str]] = {}
    for name in _tables(files):
        folders = [part for part in PurePosixPath(name).parts[:-1] if part != "data" and part not in _SPLIT_WORDS]
        configs.setdefault("/".join(folders) or "default", []).append(name)
    return {config: _splits_by_name(names) for config, names in configs.items()}


def splits_by_card(config: dict[str, Any], files: list[str]) -> Splits:
    """Return the splits of `config`, an entry under `configs:` in the card's header."""
    folder = PurePosixPath(config.get("data_dir") or "")
    entries = config.get("data_files")
    if not entries:
        return _splits_by_name(_tables(_matching(folder, "**", files)))
    if isinstance(entries, str) or isinstance(entries[0], str):
        return {"train": _matching(folder, entries, files)}
    return {str(entry["split"]): _matching(folder, entry["path"], files) for entry in entries}


def _tables(files: list[str]) -> list[str]:
    """Return the JSON and Parquet files, or else the CSV and TSV files.

    Beside JSON or Parquet, a CSV file is most often a copy or a summary. A text file is most often no data.
    """
    typed = [name for name in files if name.lower().endswith(TYPED_SUFFIXES)]
    return typed or [name for name in files if name.lower().endswith(tuple(SEPARATORS))]


def _matching(folder: PurePosixPath, patterns: str | list[str], files: list[str]) -> list[str]:
    matches: list[str] = []
    for written in [patterns] if isinstance(patterns, str) else patterns:
        pattern = str(folder / written)
        # A plain name stays even if it is not listed: fetching it then fails, where leaving it out would lose rows.
        matches += filter(re.compile(glob_translate(pattern)).match, files) if set("*?[") & set(pattern) else [pattern]
    return list(dict.fromkeys(matches))


def _splits_by_name(files: list[str]) -> Splits:
    splits: Splits = {}
    for name in files:
        words = [_SPLIT_WORDS[word] for word in re.split(r"[-_./ 0-9]", name) if word in _SPLIT_WORDS]
        if pushed := re.fullmatch(r"data/(\w+)-[0-9]{5}-of-[0-9]{5}.*", name):  # As `push_to_hub` names any split.
            words = [pushed[1]]
        if words:
            splits.setdefault(words[-1], []).append(name)
    return splits or {"train": files}
