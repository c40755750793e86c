"""Reading a lens over one text at a time, in this process: no Ray, no spec and no rows in a store."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..jobs.experiment.plan.item_resolver import ItemResolver
from ..jobs.experiment.plan.model_resources import ModelResources
from ..jobs.experiment.plan.readout_trials import reading_of
from ..jobs.resources.checkpoint import Checkpoint
from ..jobs.resources.weights.model_support import check_hooked_engine_runs
from ..prompts.items import Item
from ..prompts.tokenising import Prompter
from ..schemas.errors import InputError, Unusable, about
from ..schemas.loading.spec_files import read_specs
from ..schemas.runtime.trials import Decoding, Key, Trial
from ..schemas.spec.kinds.experiment_spec import ReadSpec
from ..storage.store import Store, StorePath
from ..workers.hooked.hooked_engine import HookedEngine
from .driver.in_process_runner import InProcessRunner
from .grid import Grid, grid_fields


class Reader:
    """A model and its lens, loaded once. `Reader(model, lens)("text", track=["word"])` gives a `Grid`.

    `model`, `lens` and `layers` are as in a spec. `store` is only read, for a lens `job:NAME`.
    """

    def __init__(
        self,
        model: str | Mapping[str, Any],
        lens: str | Path | Mapping[str, Any],
        layers: Any = "all",
        store: StorePath = None,
    ) -> None:
        lens = str(lens) if isinstance(lens, Path) else lens
        self._given = {"name": "read", "kind": "read", "model": model, "lens": lens, "items": {"bundled": "passages"}}
        self._layers, self._runner = layers, InProcessRunner()
        spec = self._spec({}, chat=False)
        with about("model"):
            checkpoint = Checkpoint(spec.chosen_models[0], None, any(node.cards for node in self._runner.nodes()))
            check_hooked_engine_runs(checkpoint.read_config())
        self._resources = ModelResources(spec, checkpoint, Store(store), {})

    def _spec(self, readout: Mapping[str, Any], chat: bool) -> ReadSpec:
        formats = {"text": {"template": "{text}", "chat": chat}}
        (spec,) = read_specs(self._given | {"formats": formats, "readout": {"layers": self._layers, **readout}})
        assert isinstance(spec, ReadSpec)
        return spec

    def __call__(
        self, text: str, track: Sequence[str] = (), *, top: int = 5, chat: bool = False, vocabulary: str = "words"
    ) -> Grid:
        """Return the `top` tokens, and the ranks of the words in `track`, at each layer and position of the text."""
        # The words go in as fields, so that no brace in them is taken for a template's.
        track = list(dict.fromkeys([track] if isinstance(track, str) else track))
        fields = {f"word{n}": word for n, word in enumerate(track)}
        spec = self._spec({"top": top, "vocabulary": vocabulary, "track": {n: [f"{{{n}}}"] for n in fields}}, chat)
        self._resources.start_afresh()
        resources, item = self._resources, Item("text", {"text": text, **fields})
        prompter = Prompter(spec.formats["text"], resources.checkpoint.tokenizer)
        resolver = ItemResolver(spec, "text", item, prompter, resources, {})
        assert spec.readout
        try:
            planned = resolver.readout(spec.readout)
        except Unusable as error:
            advice = "A lens reads single tokens: track a shorter word or its first token, or use a template lens."
            raise InputError(f"{error}." if resources.lens.phrases else f"{error}. {advice}") from None
        resources.mark_used(None, planned.readout)
        trial = reading_of(Trial(Key("text", "text", "clean"), resolver.prompt_ids, Decoding(0)), planned)
        assert trial
        (output,) = self._start().generate([trial])
        assert output.recordings
        grid = grid_fields(
            resolver.prompt_ids, output.recordings.readings, track, resources.words.texts, resources.lens.phrases
        )
        return Grid(*grid, list(resources.lens.warnings))

    def _start(self) -> HookedEngine:
        """Return the engine. It loads only once the first text has passed its checks: the weights may take an hour."""
        resources, runner = self._resources, self._runner
        if not runner.engine:
            resources.checkpoint.fetch()
            resources.hash_used()
            runner.load(*resources.setup(masks=True), resources.checkpoint.weights_identity)
        assert isinstance(runner.engine, HookedEngine)
        return runner.engine
