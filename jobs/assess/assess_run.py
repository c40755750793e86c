"""One model's assessment. All its lenses are scored on the same items, beside the logit lens.

Each trial's output is kept under a fingerprint of all that decides it, so a job resumes, and grows, as others do.
"""

import json
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote as percent_encode

from ...prompts.items import Item, pin, read_items
from ...prompts.words import Words
from ...schemas.errors import InputError, about, quote
from ...schemas.fields.field_types import settings_under
from ...schemas.fields.layers import Layers, describe_layers, resolve_layers
from ...schemas.loading.documents import parse_json, read_text
from ...schemas.runtime.hardware import Footprint
from ...schemas.runtime.lens_trials import LOGIT, AssessmentRow, AssessSetup, LabelledPrompt, MeasureTrial
from ...schemas.runtime.records import ModelRecord
from ...schemas.runtime.trials import EngineName, Key, Unit, digest
from ...schemas.spec.kinds.assess_spec import AssessSpec
from ...storage.store import Store
from ..model_run import ModelRun, Stage
from ..resources.checkpoint import Checkpoint
from ..resources.earlier_jobs import Jobs
from ..resources.footprint import assess_footprint
from ..resources.passages import tokenise_passages
from ..resources.planned_lens import PlannedLens
from ..resources.task_items import Labelled, TaskItems
from .lens_advice import recall_table, suggest_band, verdict
from .recall import Recall, with_baselines
from .shared_phrases import SharedPhrases

Rows = list[dict[str, Any]]

_QUESTIONS_PER_UNIT, _LAYERS_PER_UNIT = 64, 16


class AssessRun(ModelRun[AssessSpec]):
    """One model's work in an assessment: rank the items' words, take each lens's measures, and give a verdict."""

    def __init__(
        self, spec: AssessSpec, store: Store, tasks: Mapping[str, list[Item]], checkpoint: Checkpoint, fits: Jobs
    ) -> None:
        super().__init__(spec, store, [item for items in tasks.values() for item in items], checkpoint)
        self._file = f"measured-{percent_encode(self.label, safe='')}.json"
        self._lenses = {}
        for name, lens in spec.lenses_of(checkpoint.spec).items():
            with about(self._path_of(name)):
                self._lenses[name] = PlannedLens(lens, checkpoint, store, fits)
            self.warnings += [f"{name}: {text}" if spec.lenses else text for text in self._lenses[name].warnings]
        self._choose_layers()

        templates = {name: lens for name, lens in self._lenses.items() if lens.phrases}
        if templates and "recall" not in spec.measures:
            raise InputError("measures: a template lens is assessed by 'recall' alone. Add that.")
        self._phrases = shared = SharedPhrases(templates, checkpoint) if templates else None
        self._tasks, self._questions = None, []
        if tasks:
            self._tasks = TaskItems(
                spec.chosen_tasks, tasks, spec.recall, checkpoint, shared.words if shared else None, spec.max_tokens
            )
            self._questions = with_baselines(self._tasks.labelled, self._tasks.words, spec.seed)
            self.dropped = dict(self._tasks.dropped)
        self._setup = self._plan_setup()
        self._measures = list(self._plan_measures())

    def _path_of(self, lens: str) -> str:
        return f"lenses.{lens}" if self.spec.lenses else "lens"

    def _choose_layers(self) -> None:
        spec, depth = self.spec, self.checkpoint.depth
        common = set.intersection(*(set(lens.layers) for lens in self._lenses.values()))
        with about("layers"):
            holder = "what the lenses share" if len(self._lenses) > 2 else "the lens"
            self._layers = resolve_layers(spec.layers, depth, common, holder)

        def within(path: str, given: Layers | None, usual: Sequence[int]) -> tuple[int, ...]:
            if given is not None:
                with about(path):
                    return resolve_layers(given, depth, self._layers, "the assessment")
            return tuple(layer for layer in self._layers if layer in usual) or self._layers

        # The J++ paper's seven, fixed beforehand: the best of all layers would reward chance.
        eighths = [round(eighth * depth / 8) for eighth in range(1, 8)]
        self._recall_layers = within("recall.layers", spec.recall.layers, eighths)
        medium = resolve_layers("medium", depth, range(depth), "")
        self._damage_layers = within("damage.layers", spec.damage.layers, medium)

    def _plan_setup(self) -> AssessSetup:
        spec, checkpoint, passages = self.spec, self.checkpoint, dict[str, Any]()
        if set(spec.measures) != {"recall"}:
            with about("text"):
                items = read_items(pin(spec.text, None))
                passages, _ = tokenise_passages(items, checkpoint, spec.max_tokens, spec.skip_first)
        of_tokens = self._tasks.words if self._tasks and not self._phrases else None
        pool = (of_tokens or Words(checkpoint.tokenizer, checkpoint.vocabulary)).pool
        draws = (random.Random(digest(spec.seed, "damage", item)) for item in passages)
        return AssessSetup(
            checkpoint.source,
            lenses={name: (lens.spec.fold_gain, lens.spec.centre) for name, lens in self._lenses.items()},
            layers=self._layers,
            masked=self._tasks.masked(self._questions) if self._tasks else (),
            k=spec.recall.k,
            passages=tuple(passages.values()),
            skip_first=spec.skip_first,
            damage_layers=self._damage_layers,
            damage_words=tuple(tuple(draw.sample(pool, min(spec.damage.words, len(pool)))) for draw in draws),
            terms=spec.decomposition.k,
            positions=spec.decomposition.positions,
            seed=spec.seed,
            templates=self._phrases.lenses if self._phrases else (),
            first_tokens=self._phrases.first_tokens if self._phrases else (),
        )

    def _plan_measures(self) -> Iterator[MeasureTrial]:
        wanted, work = self.spec.measures, sum(map(len, self._setup.passages))
        for lens in (name for name, planned in self._lenses.items() if not planned.phrases):
            for kind in ("curves", "decomposition"):
                for layer in self._layers if kind in wanted else ():
                    yield MeasureTrial(f"the {kind} of {lens} at layer {layer}", kind, lens, layer, work)
            if "curves" in wanted and lens != LOGIT:  # The logit lens's directions are the same at every layer.
                yield MeasureTrial(f"the geometry of {lens}", "geometry", lens, -1, work)
            if "damage" in wanted:
                yield MeasureTrial(f"the damage of {lens}", "damage", lens, -1, work)

    @property
    def trial_count(self) -> int:
        return len(self._questions) + len(self._measures)

    def preview(self) -> dict[str, Any]:
        decode, prompts = self.checkpoint.tokenizer.decode, dict[str, Any]()
        for item in self._tasks.labelled if self._tasks else ():
            question, ids = item.question, item.question.token_ids
            text = f"{decode(ids)}\n(read at {decode([ids[question.position]])!r}, for {', '.join(item.intermediates)})"
            prompts.setdefault(item.task, {"item": question.item, "text": text, "tokens": len(ids)})
        layers = {"recall": self._recall_layers, "damage": self._damage_layers}
        chosen = {name: list(numbers) for name, numbers in layers.items() if name in self.spec.measures}
        return {"prompts": prompts, "layers": {"assessed": list(self._layers), **chosen}}

    def reconcile_with_store(self, earlier: ModelRecord | None) -> None:
        self._hashes = {name: lens.hashes(self._layers) for name, lens in self._lenses.items()}
        stored = {}
        if path := self.store.fetch(self.spec.name, self._file):
            with about(repr(str(path))):
                stored = parse_json(read_text(path))
        decisions = self._decisions()
        self._continue_record(earlier, decisions if stored else (), decisions)
        self.record.provenance["lenses"] = {
            name: lens.provenance | {"hashes": {str(layer): value for layer, value in self._hashes[name].items()}}
            for name, lens in self._lenses.items()
        }
        basis = decisions["assessment"]
        ranking = digest(basis, self._hashes, self._setup.masked)
        self._fingerprints = {question.item: digest(ranking, question) for question in self._questions}
        for measure in self._measures:
            settings = decisions[{"geometry": "curves"}.get(measure.kind, measure.kind)]
            self._fingerprints[measure.item] = digest(basis, settings, decisions[f"lens {measure.lens}"], measure)
        self._outputs = {item: stored[key] for item, key in self._fingerprints.items() if key in stored}
        self.record.trials_done = len(self._outputs)

    def _decisions(self) -> dict[str, dict[str, Any]]:
        """Return the settings that stored outputs depend on: those of all, of each lens and of each measure."""
        spec, setup = self.spec, self._setup
        text = {"max_tokens": spec.max_tokens, "skip_first": spec.skip_first, "text": digest(setup.passages)[:16]}
        recall = spec.recall.model_dump() | {"layers": describe_layers(self._recall_layers)}
        by_measure = {
            "recall": settings_under("recall", recall),
            "curves": text | {"recall.k": spec.recall.k},
            "damage": text | {"damage.words": spec.damage.words, "damage.layers": describe_layers(self._damage_layers)},
            "decomposition": text | settings_under("decomposition", spec.decomposition.model_dump()),
        }
        basis = self.checkpoint.decisions | {"seed": spec.seed, "layers": describe_layers(self._layers)}
        decisions = {"assessment": basis}
        for name, lens in self._lenses.items():
            path = LOGIT if name == LOGIT else self._path_of(name)
            hashes = {f"{path} (its matrix at layer {layer})": value for layer, value in self._hashes[name].items()}
            decisions[f"lens {name}"] = settings_under(path, lens.spec.model_dump(exclude={"source"})) | hashes
        return decisions | {measure: by_measure[measure] for measure in spec.measures}

    def pending(self) -> dict[EngineName, int]:
        return {"hooked": count} if (count := self.trial_count - len(self._outputs)) else {}

    def footprint(self, engine: EngineName) -> Footprint:
        return assess_footprint(self.checkpoint, self.spec.max_tokens, "decomposition" in self.spec.measures)

    def stages(self) -> Iterator[Stage]:
        def left(trials: Sequence[LabelledPrompt | MeasureTrial]) -> dict[str, list[LabelledPrompt | MeasureTrial]]:
            return {trial.item: [trial] for trial in trials if trial.item not in self._outputs}

        units = self._cut_into_units(0, left(self._questions), _QUESTIONS_PER_UNIT)
        units += self._cut_into_units(1, left(self._measures), _LAYERS_PER_UNIT)
        if units:
            by_lens = {name: held for name, lens in self._lenses.items() if (held := lens.matrices(self._hashes[name]))}
            ranked = self._phrases.rows_of if self._phrases else lambda _, matrix: matrix
            matrices = {n: {name: ranked(name, held[n]) for name, held in by_lens.items()} for n in self._layers}
            yield Stage(self._setup, matrices, units, self._commit)

    def _commit(self, unit: Unit, outputs: Mapping[str, Any]) -> None:
        self._outputs |= outputs
        with self.store.writing(self.spec.name, self._file) as path:
            path.write_text(json.dumps({self._fingerprints[item]: output for item, output in self._outputs.items()}))
        self.record.trials_done = len(self._outputs)

    def results(self) -> tuple[Rows, Rows]:
        """Return the rows of `assessments` and of `ranks`, and put the verdict in the record."""
        values: dict[str, list[AssessmentRow]] = {lens: [] for lens in self._lenses}
        for measure in self._measures:
            values[measure.lens] += [AssessmentRow(*row) for row in self._outputs[measure.item]]
        for found in values.values():
            band, by_layer = suggest_band(found), [row for row in found if row.measure == "kurtosis"]
            found += [AssessmentRow("band", "", row.layer, row.layer in band, row.n) for row in by_layer]

        lines, recall, items = [], None, self._scored_items()
        for name, recipe in self.record.provenance["lenses"].items():
            if self._tasks and "jpp" in (recipe.get("method"), recipe.get("layout")) and "learnt_from" not in recipe:
                lines.append(f"{name}: a J++ lens learns from labelled items. Its recall on those flatters it.")
        if items:
            ranks = {item.question.item: self._outputs[item.question.item]["ranks"] for item in items}
            recall = Recall(items, ranks, self.spec.recall.k, self._layers, self._recall_layers)
            values = {lens: [*recall.values(lens), *found] for lens, found in values.items()}
            title = f"recall@{self.spec.recall.k}, at the best of layers {describe_layers(self._recall_layers)}:"
            lines += recall_table(title, recall, values)
            lines += [self._phrases.describe()] if self._phrases else []
        if self.dropped:
            lines.append(f"{len(self.dropped)} of {len(self.items)} items are left out. The `items` table says why.")
            lines += [] if items else [f"Of the first, {next(iter(self.dropped.values()))}."]
        for lens in [*self._lenses][:-1]:
            lines += verdict(lens, values[lens], recall, self.spec.seed)
        self.record.findings = lines
        rows: Rows = []
        for lens, found in values.items():
            rows += [{"lens": lens, **value._asdict(), "value": float(value.value)} for value in found]
        return rows, [row for item in items for row in self._rank_rows(item)]

    def _scored_items(self) -> list[Labelled]:
        """Return the items that recall counts, and put the rest in `dropped`.

        What one lens learnt from is left out for all, so that they are compared on the same items.
        """
        if not self._tasks:
            return []
        lenses = self.record.provenance["lenses"]
        learnt = {key: name for name, recipe in lenses.items() for key in recipe.get("learnt_from", ())}
        learnt |= {key: name for name, lens in self._lenses.items() for key in lens.fitted_texts()}
        self.dropped = dict(self._tasks.dropped)
        for labelled in self._tasks.labelled:
            item = labelled.question.item
            if labelled.key in learnt:
                self.dropped[item] = f"the lens {quote(learnt[labelled.key])} learnt from it"
            elif fault := self._tasks.fault(labelled, self._outputs[item]["token"]):
                self.dropped[item] = fault
        return [labelled for labelled in self._tasks.labelled if labelled.question.item not in self.dropped]

    def _rank_rows(self, labelled: Labelled) -> Iterator[dict[str, Any]]:
        question = labelled.question
        for lens, ranks in self._outputs[question.item]["ranks"].items():
            key = Key(question.item, labelled.task, lens)._asdict() | {"position": question.position}
            for word, by_layer in zip(labelled.intermediates, ranks, strict=False):  # The baselines' words follow.
                for layer, rank in zip(self._layers, by_layer, strict=True):
                    yield key | {"layer": layer, "concept": word, "rank": rank}
