"""What all fits have in common: layers that are summed in groups, and a lens that is written once they are done."""

import shutil
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from ...lens.files.lens_file import read_lens
from ...prompts.items import Item
from ...schemas.errors import about
from ...schemas.fields.layers import describe_layers
from ...schemas.runtime.lens_trials import GROUP_BYTES
from ...schemas.runtime.records import ModelRecord
from ...schemas.runtime.trials import Unit
from ...schemas.spec.kinds.fit_spec import FitSpec
from ...storage.atomic import atomically
from ...storage.store import Store
from ..model_run import ModelRun
from ..resources.checkpoint import Checkpoint
from ..resources.lens_sources import check_output
from ..resources.stored_sums import matrices_file

Groups = list[tuple[int, ...]]


class LensRun(ModelRun[FitSpec]):
    """One model's work in a fit of any method."""

    layers: tuple[int, ...]
    phrases: tuple[str, ...] = ()
    """Those that a template lens will have."""

    def __init__(self, spec: FitSpec, store: Store, items: Sequence[Item], checkpoint: Checkpoint) -> None:
        super().__init__(spec, store, items, checkpoint)
        if spec.output:
            with about("output"):
                check_output(spec.output)
        self.finished = False
        """Whether the store's lens is known to be the one that this spec describes."""

    @property
    @abstractmethod
    def _decisions(self) -> dict[str, Any]:
        """The settings that the stored sums depend on, by their path in the spec."""

    @property
    @abstractmethod
    def _fingerprint(self) -> str:
        """A hash of all that decides the lens."""

    @abstractmethod
    def _write(self, path: Path) -> None:
        """Make the lens from the sums, and write it."""

    @abstractmethod
    def _findings(self, recipe: Mapping[str, Any]) -> list[str]:
        """Return what to tell the user of the lens that has this recipe."""

    @property
    def trial_count(self) -> int:
        return len(self.items) - len(self.dropped)

    def _group_layers(self, layer_bytes: int, cost_of: Callable[[Groups], float]) -> Groups:
        """Split the layers into groups whose sums fit in memory. `cost_of` gives their work over that of one group."""
        size = self.spec.group_size or max(GROUP_BYTES // layer_bytes, 1)
        groups = [self.layers[at : at + size] for at in range(0, len(self.layers), size)]
        if len(groups) > 1:
            self.warnings.append(
                f"The layers are fitted in {len(groups)} groups ({'; '.join(map(describe_layers, groups))}), whose "
                f"sums take {size * layer_bytes / 1e9:.1f} GB of main memory for each rank. That is "
                f"{cost_of(groups):.1f} times the work of one group, which would take "
                f"{len(self.layers) * layer_bytes / 1e9:.1f} GB. 'group_size' sets the layers in a group."
            )
        return groups

    def _taking_turns(self, groups: Iterable[Mapping[str, Sequence[Any]]], size: int) -> list[Unit]:
        """Cut each group's trials into units.

        The groups take turns, so that the count of items that are in every layer rises from the start.
        """
        columns = (self._cut_into_units(0, by_item, size) for by_item in groups)
        return list(filter(None, chain.from_iterable(zip_longest(*columns))))

    def _continue_fit(self, earlier: ModelRecord | None, has_sums: bool) -> None:
        """Start the record. The sums of another method are in other files, so only the record tells of those."""
        fitted = earlier.decisions.get("fit", {}) if earlier and earlier.trials_done else None
        begun = has_sums or (fitted is not None and fitted.get("method") != self.spec.method)
        self._continue_record(earlier, ["fit"] if begun else [], {"fit": self._decisions})

    def _is_stored(self) -> bool:
        path = self.store.fetch(self.spec.name, matrices_file(self.label))
        return bool(path and read_lens(path).recipe.get("fingerprint") == self._fingerprint)

    @property
    def _common_recipe(self) -> dict[str, Any]:
        """What every lens's file says of how it was made."""
        model = {"revision": self.checkpoint.revision, **self.checkpoint.adapter_provenance}
        counts = {"dtype": self.checkpoint.dtype, "n_prompts": self.record.trials_done}
        return model | counts | {"fingerprint": self._fingerprint}

    def write_lens(self) -> None:
        """Store the lens unless it is there already, copy it to the spec's `output`, and describe it in the record."""
        job, name, output = self.spec.name, matrices_file(self.label), self.spec.output
        if not self.finished:
            with self.store.writing(job, name) as path:
                self._write(path)
            self.finished = True
        stored = self.store.fetch(job, name)
        assert stored
        if output:
            with atomically(output) as scratch:
                shutil.copyfile(stored, scratch)
        self.record.lens = str(output or self.store.locate(job, name))
        self.record.findings = self._findings(read_lens(stored).recipe)
