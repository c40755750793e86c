"""What J++ adds to a fit: clusters before the sums, and after them the weights that mix each layer's experts."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...lens.files.lens_file import read_matrices, write_matrices
from ...lens.fitting.jpp_mixture import Mixture, expert_matrices
from ...prompts.items import pin, read_items
from ...schemas.errors import InputError, about
from ...schemas.runtime.lens_trials import ClusteringTrial, ExpertSetup, Ids, MixingTrial
from ...schemas.runtime.trials import Unit, digest
from ...schemas.spec.kinds.fit_spec import ExpertsSpec, FitSpec
from ...storage.store import Store
from ..model_run import Stage
from ..resources.checkpoint import Checkpoint
from ..resources.passages import tokenise_passages
from ..resources.stored_sums import StoredSums, matrices_file
from ..resources.task_items import Labelled, TaskItems, read_tasks

_CLUSTER_PASSAGES, _QUESTIONS_PER_UNIT = 1000, 64


class JppStages:
    """The two stages of a J++ fit that come before and after the sums, and the matrices that they lead to."""

    def __init__(
        self,
        fit: FitSpec,
        spec: ExpertsSpec,
        store: Store,
        checkpoint: Checkpoint,
        layers: tuple[int, ...],
        passages: Sequence[Ids],
    ) -> None:
        self._fit, self._spec, self._store, self._layers = fit, spec, store, layers
        self._file = matrices_file(checkpoint.spec.label, "routers")
        with about("tasks"):
            self._tasks = TaskItems(spec.tasks, read_tasks(spec.tasks), spec.recall, checkpoint)
        self._questions = [item.question for item in self._tasks.labelled]
        self._setup = ExpertSetup(checkpoint.source, layers, self._tasks.masked(self._questions))

        clusters, passages = spec.clusters, passages[:_CLUSTER_PASSAGES]
        if clusters.items:
            with about("clusters.items"):
                items = read_items(pin(clusters.items, None))
                passages = [*tokenise_passages(items, checkpoint, fit.max_tokens, fit.skip_first)[0].values()]
        if (positions := sum(len(ids) - 1 - fit.skip_first for ids in passages)) < clusters.count:
            raise InputError(f"clusters.count is {clusters.count}, and the text has {positions} positions. Add text.")
        count, dimensions = clusters.count, clusters.dimensions
        self._clustering = ClusteringTrial("the clusters", tuple(passages), fit.skip_first, count, dimensions, fit.seed)
        self.routers: dict[int, Any] = {}
        self._clustered = 0  # The passages that the routers were fitted on.
        self._outputs: dict[str, tuple[int, Any]] = {}  # By item: the model's next token, and the states.
        self._mixtures: dict[str, Mixture] = {}

    @property
    def decisions(self) -> dict[str, Any]:
        """The J++ settings that the sums depend on. The weights can be learnt again from the same sums."""
        clusters = self._spec.clusters
        return {
            "seed": self._fit.seed,
            "experts.clusters.count": clusters.count,
            "experts.clusters.dimensions": clusters.dimensions,
            "experts.clusters.items": digest(self._clustering.passages)[:16] if clusters.items else "the fit's own",
        }

    @property
    def fingerprint(self) -> str:
        """A hash of what the weights depend on besides the sums."""
        spec, items = self._spec, self._tasks.labelled
        return digest(items, spec.held_out, spec.recall.model_dump(), spec.clusters.min_positions)

    def load_routers(self, summed: bool) -> None:
        """Start afresh, but load the stored clusters if there are sums.

        Those stay, though the fit gets more passages.
        """
        self.routers, self._outputs, self._mixtures = {}, {}, {}
        if not summed:
            return
        if not (path := self._store.fetch(self._fit.name, self._file)):
            raise InputError(f"{self._store.locate(self._fit.name, self._file)!r} has gone. Give the job a new name.")
        with about(repr(str(path))):
            routers, metadata = read_matrices(path, "router")
        self.routers = {layer: router.clone().numpy() for layer, router in routers.items()}
        self._clustered = metadata["recipe"]["clustered"]

    def prepare(self) -> Iterator[Stage]:
        """Yield the stage that finds the clusters and runs the model on the labelled items.

        The items are read now, so that a fit which has none to learn from ends before it takes hours.
        """
        questions, size = self._questions, _QUESTIONS_PER_UNIT
        units = [] if self.routers else [Unit("clusters", (self._clustering,))]
        units += [Unit(f"items-{at}", tuple(questions[at : at + size])) for at in range(0, len(questions), size)]
        yield Stage(self._setup, None, units, self._commit_preparation)
        if len(self._outputs) == len(questions) and not self._training_items():
            raise InputError(
                "experts.tasks: the model gets every item wrong, which leaves J++ none to learn from. "
                "Use easier items, or set `experts.recall.correct_only: false`."
            )

    def _commit_preparation(self, unit: Unit, outputs: Mapping[str, Any]) -> None:
        if not isinstance(unit.trials[0], ClusteringTrial):
            self._outputs |= outputs
            return
        self.routers, self._clustered = outputs[self._clustering.item], len(self._clustering.passages)
        routers = {layer: torch.tensor(router) for layer, router in self.routers.items()}
        with self._store.writing(self._fit.name, self._file) as path:
            write_matrices(path, "router", routers, model="", method="", recipe={"clustered": self._clustered})

    def _training_items(self) -> list[Labelled]:
        """Return the items that the weights are learnt from.

        This is the J++ authors' split: one generator shuffles each task in turn, in alphabetical order.
        """
        tasks = self._tasks
        usable = [item for item in tasks.labelled if not tasks.fault(item, self._outputs[item.question.item][0])]
        generator, training = np.random.default_rng(self._fit.seed), []
        for task in sorted({item.task for item in usable}):
            of_task = [item for item in usable if item.task == task]
            count = max(1, math.floor(round((1 - self._spec.held_out) * len(of_task), 9)))
            training += [of_task[index] for index in generator.permutation(len(of_task))[:count]]
        return training

    def _experts(self, sums: StoredSums, layer: int) -> Tensor:
        return expert_matrices(*sums.totals(layer), self._spec.clusters.min_positions)

    def mix(self, sums: StoredSums) -> Stage:
        """Return the stage that learns, for each layer, the weights of its experts."""
        training = self._training_items()
        words = [(index, word, item.task) for index, item in enumerate(training) for word in item.question.words]
        sizes = Counter(task for _, _, task in words)
        pairs = tuple((index, word, 1 / len(sizes) / sizes[task]) for index, word, task in words)
        states = torch.tensor(np.stack([self._outputs[item.question.item][1] for item in training], 1))
        transported = {
            layer: torch.einsum("ets,is->iet", self._experts(sums, layer), at_layer).contiguous().numpy()
            for layer, at_layer in zip(self._layers, states, strict=True)
        }
        trials = [MixingTrial(_weights_of(layer), layer, pairs, self._spec.recall.k) for layer in self._layers]
        units = [Unit(f"weights-{trial.layer}", (trial,)) for trial in trials]
        return Stage(self._setup, transported, units, lambda unit, outputs: self._mixtures.update(outputs))

    def matrix(self, sums: StoredSums, layer: int) -> Tensor:
        """Return a layer's matrix: its experts, mixed by the learnt weights."""
        weights = torch.tensor(self._mixtures[_weights_of(layer)].weights)
        return torch.einsum("e,ets->ts", weights, self._experts(sums, layer))

    def recipe(self, sums: StoredSums) -> dict[str, Any]:
        """Return what the lens's file says of its clusters and weights."""
        spec = self._spec
        return {
            "clusters": spec.clusters.model_dump(exclude={"items"}) | {"passages": self._clustered},
            "tasks": list(spec.tasks),
            "held_out": spec.held_out,
            "recall": spec.recall.model_dump(),
            "seed": self._fit.seed,
            "learnt_from": [item.key for item in self._training_items()],
            "weights": {
                str(layer): vars(self._mixtures[_weights_of(layer)]) | {"positions": sums.totals(layer)[1].tolist()}
                for layer in self._layers
            },
        }


def _weights_of(layer: int) -> str:
    return f"the weights of layer {layer}"
