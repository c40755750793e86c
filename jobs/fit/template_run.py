"""One model's fit of a template lens."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ...lens.files.lens_file import our_metadata
from ...lens.files.sidecars import phrases_name
from ...lens.files.template_file import read_phrases, write_phrases, write_templates
from ...lens.template_lens import solve_templates
from ...prompts.items import Item, read_items
from ...prompts.occurrences import fixed_phrases
from ...schemas.errors import InputError, RunError, about, quote
from ...schemas.fields.layers import describe_layers, resolve_layers
from ...schemas.fields.templates import render_words
from ...schemas.runtime.hardware import Footprint
from ...schemas.runtime.lens_trials import PhraseText, StateSums, TemplateSetup
from ...schemas.runtime.records import ModelRecord
from ...schemas.runtime.spellings import tidy_phrase
from ...schemas.runtime.trials import EngineName, Unit, digest
from ...schemas.spec.kinds.fit_spec import DEFAULT_RIDGE, FitSpec
from ...storage.atomic import atomically
from ...storage.sql import select
from ...storage.store import Store
from ..model_run import Stage, changed
from ..resources.checkpoint import Checkpoint
from ..resources.footprint import fit_footprint
from .lens_run import LensRun
from .phrase_texts import tokenise_texts, warnings_about
from .state_sums import StoredStateSums

# A text takes only a forward pass, and each commit rewrites sums that for a large model are gigabytes.
_MOST_UNITS, _FEWEST_TEXTS = 16, 64


class TemplateRun(LensRun):
    """Sums the texts' last states by phrase, and solves for the templates."""

    def __init__(self, spec: FitSpec, store: Store, items: Sequence[Item], checkpoint: Checkpoint) -> None:
        super().__init__(spec, store, items, checkpoint)
        if spec.output:
            with about("output"):
                _check_list_can_be_replaced(spec.output.with_name(phrases_name(spec.output)))
        with about("layers"):
            self.layers = resolve_layers(spec.layers, checkpoint.depth, range(checkpoint.depth), "the model")
        with about("items"):
            self._texts = tokenise_texts(items, checkpoint, spec.max_tokens)
            self._counts = Counter(text.phrase for text in self._texts.values())
            if len(self._counts) < 2:
                found = f"only {quote([*self._counts])}" if self._counts else "no phrase"
                remedy = "raise the limit" if len(items) == spec.items.limit else "add some"
                raise InputError(f"{found} has texts. A template tells one phrase from the others: {remedy}.")
        self.phrases, self._ridge = tuple(self._counts), spec.ridge or DEFAULT_RIDGE
        self.dropped = {item.id: "its text is empty" for item in items if item.id not in self._texts}
        if self.dropped:
            self.warnings.append(f"{len(self.dropped)} of {len(items)} items have an empty text: dropped.")
        self.warnings += warnings_about(self._texts, self._sought(), checkpoint.width)
        layer_bytes = 8 * (checkpoint.width + len(self.phrases)) * checkpoint.width
        self._groups = self._group_layers(layer_bytes, cost_of=len)

    def _sought(self) -> list[str]:
        """Return the phrases that `items.occurrences` looked for. Where rows name their own, those are read again."""
        if not (search := self.spec.items.occurrences):
            return []
        if len(fixed := fixed_phrases(search)) == len(search.of):
            return fixed
        whole_rows = self.spec.items.model_copy(update={"occurrences": None, "limit": None})
        rows = read_items(whole_rows, partial(select, self.store, but=self.spec.name))
        named = (tidy_phrase(phrase) for row in rows for phrase in render_words(search.of, row.fields))
        return list(filter(None, dict.fromkeys(named)))

    def preview(self) -> dict[str, Any]:
        item, text = next(iter(self._texts.items()))
        shown = f"{self.checkpoint.tokenizer.decode(text.ids)}\n(before {text.phrase!r})"
        prompt = {"item": item, "text": shown, "tokens": len(text.ids)}
        return {"prompts": {"text": prompt}, "layers": {"lens": list(self.layers)}}

    @property
    def _decisions(self) -> dict[str, Any]:
        """The settings that the sums depend on. The ridge is not one, so another can be tried at no cost."""
        settings = {"method": "template", "layers": describe_layers(self.layers), "max_tokens": self.spec.max_tokens}
        return self.checkpoint.decisions | settings

    @property
    def _fingerprint(self) -> str:
        return digest(self._decisions, self._ridge, [text.mark for text in self._texts.values()])

    def reconcile_with_store(self, earlier: ModelRecord | None) -> None:
        self._sums = StoredStateSums(self.store, self.spec.name, self.label, range(self.checkpoint.depth))
        summed = frozenset[int]().union(*set(self._sums.marks.values()))
        self._continue_fit(earlier, bool(summed))
        if lost := summed - {text.mark for text in self._texts.values()}:
            what = f"items: {len(lost)} of the texts or their phrases have changed or gone"
            overlap = " (a new phrase takes the places of any shorter one within it)"
            raise changed(self.spec.name, what + overlap * bool(self.spec.items.occurrences))
        self._count_done()
        self.finished = not self.pending() and self._is_stored()

    def _count_done(self) -> None:
        self.record.trials_done = len(frozenset.intersection(*{self._sums.marks[layer] for layer in self.layers}))

    def pending(self) -> dict[EngineName, int]:
        return {"hooked": left} if (left := self.record.trials - self.record.trials_done) else {}

    def footprint(self, engine: EngineName) -> Footprint:
        return fit_footprint(self.checkpoint, 1)

    def stages(self) -> Iterator[Stage]:
        by_layers: dict[tuple[int, ...], dict[str, list[PhraseText]]] = defaultdict(dict)
        for item, text in self._texts.items():
            for group in self._groups:
                if layers := tuple(layer for layer in group if text.mark not in self._sums.marks[layer]):
                    by_layers[layers][item] = [PhraseText(item, text.ids, layers, text.phrase)]
        size = max(math.ceil(len(self._texts) / max(_MOST_UNITS, self.spec.replicas or 0)), _FEWEST_TEXTS)
        if units := self._taking_turns(by_layers.values(), size):
            yield Stage(TemplateSetup(self.checkpoint.source), None, units, self._commit)

    def _commit(self, unit: Unit, sums: Mapping[int, StateSums]) -> None:
        self._sums.add([self._texts[item].mark for item in unit.items], sums)
        self._count_done()

    def _write(self, path: Path) -> None:
        counts = torch.tensor(list(self._counts.values()))
        templates = torch.empty(len(self.layers), len(self.phrases), self.checkpoint.width)
        for at, layer in enumerate(self.layers):
            sums, products = self._sums.totals(layer, self.phrases)
            templates[at] = solve_templates(sums, counts, products, self._ridge)
            if not (templates[at].isfinite().all() and templates[at].any()):
                raise RunError(f"all texts have the same last state at layer {layer}, so they give no templates.")
        recipe = self._common_recipe | {"max_tokens": self.spec.max_tokens, "ridge": self._ridge, "texts": self._counts}
        hashes = [int(text.key, 16) for text in self._texts.values()]
        metadata = our_metadata(self.checkpoint.spec.id, "template", recipe)
        write_templates(path, templates, self.layers, self.phrases, hashes, metadata)

    def write_lens(self) -> None:
        super().write_lens()
        if output := self.spec.output:
            with atomically(output.with_name(phrases_name(output))) as scratch:
                write_phrases(scratch, self.phrases)

    def _findings(self, recipe: Mapping[str, Any]) -> list[str]:
        fewest, most = min(self._counts.values()), max(self._counts.values())
        each = f"{fewest} to {most}" if fewest < most else str(most)
        return [
            f"{len(self.phrases)} phrases have a template, from {each} texts each, with a ridge of {self._ridge:g}."
        ]


def _check_list_can_be_replaced(path: Path) -> None:
    """Refuse to write over a file of the user's own, which may well be named like the lens."""
    try:
        if path.exists():
            read_phrases(path)
    except InputError:
        raise InputError(
            f"{str(path)!r} exists and is not a lens's list of phrases, so it won't be replaced."
        ) from None
