"""`dataset` reads a split of a Hub data set, at one commit.

Only its card and data files are fetched, and none of its code is run.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import get_cached_repo_tree, hf_hub_download, is_offline_mode, snapshot_download
from huggingface_hub.errors import CachedRepoTreeNotFoundError
from huggingface_hub.repocard import REGEX_YAML_BLOCK
from huggingface_hub.utils.tqdm import disable_progress_bars, enable_progress_bars

from ...schemas.errors import HUB_ADVICE, InputError, about, downloading, quote, suggest
from ...schemas.loading.documents import read_text
from ...schemas.spec.items_spec import ItemsSpec, repository_of
from .files.item_files import read_blocks
from .hub_layout import Splits, configs_by_name, data_files, splits_by_card
from .item_source import ItemSource
from .row_blocks import SourceBlock

_REMEDY = f"Check its id and revision, {HUB_ADVICE}; or give a file as 'path'."


class DatasetSource(ItemSource):
    """The rows of a Hub data set's split, file after file."""

    def blocks(self) -> Iterator[SourceBlock]:
        spec = self.spec
        for path, name in HubSplit(repository_of(self.given), spec.revision, spec.config, spec.split).files():
            yield from read_blocks(path, name, spec.limit is None, spec)

    def pinned(self, earlier: Mapping[str, Any]) -> ItemsSpec:
        """Return the spec with its commit, config and split. Unless it names a revision, it keeps the earlier one."""
        repository, revision = repository_of(self.given), self.spec.revision
        if not revision and repository_of(earlier.get("dataset") or "").lower() == repository.lower():
            revision = earlier.get("revision")
        found = HubSplit(repository, revision, self.spec.config, self.spec.split)
        return self.spec.model_copy(update={"revision": found.commit, "config": found.config, "split": found.split})


class HubSplit:
    """The files of one split. `commit`, `config` and `split` say what was chosen where an argument was None."""

    def __init__(self, repository: str, revision: str | None, config: str | None, split: str | None) -> None:
        self.repository = repository
        disable_progress_bars()
        at_revision = f" at revision {quote(revision)}" if revision else ""
        with downloading(f"{repository!r}: can't download the data set{at_revision}", _REMEDY):
            folder = snapshot_download(
                repository,
                repo_type="dataset",
                revision=revision,
                # Not every repository has a card, and a snapshot with no file has no folder to be found offline.
                allow_patterns=["README.md", ".gitattributes"],
                local_files_only=is_offline_mode(),  # Version 1 of the client would ask for a commit's listing.
            )
        self._folder = Path(folder)
        self.commit = self._folder.name
        with about(repr(repository)):
            self.config, splits = self._choose_config(config)
            self.split = _choose("split", split, splits)
            self._names = splits[self.split]
            if not self._names:
                raise InputError(
                    f"the split {quote(self.split)} of {quote(self.config)} has no files here. "
                    "If HF_HUB_OFFLINE is set, unset it for one run."
                )
            if len(suffixes := sorted({Path(name).suffix for name in self._names})) > 1:
                raise InputError(
                    f"the split {quote(self.split)} has both {suffixes[0]} and {suffixes[1]} files, which may hold the "
                    "same rows. Download the one that you want, and give it as 'path'."
                )

    def files(self) -> Iterator[tuple[Path, str]]:
        """Yield each file and its name for messages. It is fetched when reached, so a `limit` spares the rest."""
        for name in self._names:
            (enable_progress_bars if os.isatty(2) else disable_progress_bars)()
            with downloading(f"{self.repository!r}: can't download its file {quote(name)}", _REMEDY):
                path = hf_hub_download(self.repository, name, repo_type="dataset", revision=self.commit)
            yield Path(path), repr(f"{self.repository}/{name}")

    def _choose_config(self, wanted: str | None) -> tuple[str, Splits]:
        files = data_files(self._listing())
        try:
            if declared := {str(entry.get("config_name", "default")): entry for entry in self._declared_configs()}:
                marked = next((name for name, entry in declared.items() if entry.get("default")), None)
                config = _choose("config", wanted or marked, declared)
                return config, splits_by_card(declared[config], files)
        except InputError:
            raise
        except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
            remedy = "Download a file, and give it as 'path'."
            raise InputError(f"the 'configs' in the header of its README.md can't be read. {remedy}") from None
        if not (configs := configs_by_name(files)):
            raise InputError(
                "it has no Parquet, JSON Lines, JSON or CSV files here, and a loading script is never run. "
                "If HF_HUB_OFFLINE is set, unset it for one run; or convert the data, and give it as 'path'."
            )
        config = _choose("config", wanted, configs)
        return config, configs[config]

    def _declared_configs(self) -> list[dict[str, Any]]:
        card = self._folder / "README.md"
        header = REGEX_YAML_BLOCK.search(read_text(card)) if card.is_file() else None
        metadata = yaml.safe_load(header[2]) if header else None
        return (metadata or {}).get("configs") or []

    def _listing(self) -> list[str]:
        try:
            tree = get_cached_repo_tree(self.repository, repo_type="dataset", revision=self.commit)
            return [file.path for file in tree]
        except CachedRepoTreeNotFoundError:  # The Hub is out of reach, and an older client filled the cache.
            return [path.relative_to(self._folder).as_posix() for path in self._folder.rglob("*") if path.is_file()]


def _choose(key: str, wanted: str | None, names: Collection[str]) -> str:
    """Return the config or split that is wanted, or else the one called `default`, or the only one."""
    if wanted is None:
        if len(names) > 1 and "default" not in names:
            raise InputError(f"it has several {key}s, so give '{key}'. {suggest('', names)}")
        return "default" if "default" in names else next(iter(names))
    if wanted not in names:
        raise InputError(f"there is no {key} {quote(wanted)}. {suggest(wanted, names)}")
    return wanted
