"""A design frozen before its run, in a file that can be committed, and how a later run stands to it.

The file only grows: the first version is the registration, and any others are amendments. A run is always compared
with the first.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from ..prompts.items import Item
from ..schemas.errors import InputError, first_line, quote
from ..schemas.fields.field_types import CARRIED, IDENTITY
from ..schemas.loading.documents import read_text
from ..schemas.runtime.records import Registration, Standing, now
from ..schemas.runtime.trials import digest
from ..schemas.spec.kinds.experiment_spec import FOR_READERS
from ..schemas.spec.kinds.job_spec import JobSpec
from ..storage.atomic import atomically

_OF_THE_MACHINE = {"replicas", "unit_size", "output"}
_OF_A_MODEL = {"parallel", "devices"}
_PATHS = {"path", "source", "id", "label"}


class Version(BaseModel):
    """One entry of a registration file: the design as it stood at one time."""

    time: AwareDatetime
    trials_stored: int
    """How many trials the job had in the store by then."""
    tests: int | None = None
    """The confirmatory tests of the whole spec file. An older file has only their contrasts, in `design`."""
    design: dict[str, Any]

    def after_results(self, began: datetime | None) -> bool:
        """Say whether this version was written when the job already had results.

        `began` is the start of a job with results. It tells even if that was registered against another store.
        """
        return self.trials_stored > 0 or bool(began and began < self.time)


class _File(BaseModel):
    versions: list[Version] = Field(min_length=1)


def _read_versions(file: Path) -> list[Version]:
    if not file.exists():
        return []
    try:
        return _File.model_validate_json(read_text(file)).versions
    except ValidationError as error:
        remedy = "Restore it from version control."
        raise InputError(f"{str(file)!r} is not a registration ({first_line(error)}). {remedy}") from None


def registered_tests(file: Path) -> int:
    """Return the largest Bonferroni divisor that a registration or its amendments have fixed, or else 0."""
    counts = [0]
    for version in _read_versions(file):
        counts.append(version.design.get("confirmatory_contrasts", 0) if version.tests is None else version.tests)
    return max(counts)


@dataclass(frozen=True)
class Registrable:
    """An experiment's present design, which can be written to its registration file or compared with it."""

    file: Path
    design: dict[str, Any]
    tests: int | None = None
    """The confirmatory tests of the spec's file. They follow from the design, so a change of them is no amendment."""

    @classmethod
    def of(
        cls,
        file: Path,
        spec: JobSpec,
        items: Sequence[Item],
        confirmatory: int,
        fits: Sequence[JobSpec] = (),
        tests: int | None = None,
        vectors: Sequence[str] = (),
    ) -> "Registrable":
        """Make the design of a spec and its items, in a form that is the same on any machine.

        `confirmatory` counts such contrasts in the spec's file, and `fits` are its earlier jobs. `vectors` are hashes
        of those that it takes from files.
        """
        design = _portable(spec, file.parent)
        del design["items"]["revision"]  # A data set's newest commit may change, and leave the items as they were.
        design["items"] |= {"count": len(items), "hash": digest([(item.id, item.fields) for item in items])}
        design["confirmatory_contrasts"] = confirmatory
        design |= {"vectors": digest(vectors)} if vectors else {}
        used = [fit for fit in fits if f'"job:{fit.name}"' in spec.model_dump_json()]
        design["fits"] = {fit.name: _portable(fit, file.parent) for fit in used}
        return cls(file, design, tests)

    def register(self, trials_stored: int, amend: bool) -> bool:
        """Add the design to the file, unless it is the latest there already. Return whether it was added."""
        versions = self._versions_to_extend(amend)
        if versions is None:
            return False
        versions.append(Version(time=now(), trials_stored=trials_stored, tests=self.tests, design=self.design))
        try:
            with atomically(self.file) as path:
                path.write_text(_File(versions=versions).model_dump_json(indent=1) + "\n", encoding="utf-8")
        except OSError as error:
            raise InputError(f"{error}.") from None
        return True

    def check(self, amend: bool) -> None:
        """Refuse what `register` would, and write nothing."""
        self._versions_to_extend(amend)

    def _versions_to_extend(self, amend: bool) -> list[Version] | None:
        """Return the file's versions, or None if the last is this design. Refuse a change that is no amendment."""
        versions = _read_versions(self.file)
        if versions and not (changes := differences(versions[-1].design, self.design)):
            return None
        if versions and not amend:
            raise InputError(
                f"{str(self.file)!r} holds another design ({'; '.join(list(changes.values())[:3])}). "
                "Undo the change, or record it beside the original with `jsvc register --amend`."
            )
        return versions

    def standing(self, began: datetime | None) -> Registration:
        """Return how the design, and each of its contrasts, stands to the first version in the file."""
        if not (versions := _read_versions(self.file)):
            return Registration()
        first, last = versions[0], versions[-1]
        changes = differences(first.design, self.design)
        result = Registration(
            standing="amended" if changes else "registered",
            registered=first.time,
            after_results=first.after_results(began),
            changes=list(changes.values()),
            tests=max((version.tests for version in versions if version.tests is not None), default=None),
            contrasts={name: self._standing_of(name, versions, changes) for name in self.design.get("contrasts", ())},
        )
        if changes and not differences(last.design, self.design):
            result.amended, result.amended_after_results = last.time, last.after_results(began)
        return result

    def _standing_of(self, name: str, versions: Sequence[Version], changes: Mapping[tuple[str, ...], str]) -> Standing:
        if not any(name in version.design.get("contrasts", ()) for version in versions):
            return "exploratory"
        first = versions[0].design
        # Other contrasts and new metrics leave this one as it was. So does their number, unless it shares a threshold.
        others = {*first.get("contrasts", ()), *self.design["contrasts"]} - {name}
        apart: set[tuple[str, ...]] = {("contrasts", other) for other in others}
        apart |= {("metrics", new) for new in {*self.design["metrics"]} - {*first.get("metrics", ()), "correct"}}
        if not self.design["contrasts"][name]["confirmatory"]:
            apart.add(("confirmatory_contrasts",))
        return "registered" if all(path[:2] in apart for path in changes) else "amended"


def _portable(spec: JobSpec, folder: Path) -> dict[str, Any]:
    """Return the spec without what differs between two clones or two machines."""

    def relative(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: relative(inner, name) for name, inner in value.items()}
        if key in _PATHS and isinstance(value, str) and Path(value).is_absolute():
            return os.path.relpath(re.sub(rf"\A.*/{CARRIED}[^/]*", "", value), folder)
        return list(map(relative, value)) if isinstance(value, list) else value

    design = spec.model_dump(mode="json", exclude=_OF_THE_MACHINE | FOR_READERS | {"model", "models"}, context=IDENTITY)
    models = [relative(model.model_dump(mode="json", exclude=_OF_A_MODEL)) for model in spec.chosen_models]
    return relative(design) | {"models": {model["label"]: model for model in models}}


def differences(old: Any, new: Any, path: tuple[str, ...] = ()) -> dict[tuple[str, ...], str]:
    """Return each change in words, by its path. An empty field that a later jsvc adds is no change."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys = [key for key in old | new if key in old or new[key]]
        by_key = (differences(old.get(key), new.get(key), (*path, key)) for key in keys)
        return {place: words for found in by_key for place, words in found.items()}
    if old == new:
        return {}
    name = ".".join(path)
    if isinstance(old, dict) or isinstance(new, dict):
        return {path: f"{name} was {'added' if old is None else 'removed' if new is None else 'changed'}"}
    return {path: f"{name} changed from {quote(old)} to {quote(new)}"}
