"""recall@k from the ranks of labelled words, beside the same rule's score for words that should not be there.

An item scores the share of its words that are in the top k at any of the layers. A task scores the mean of its items,
and the headline is the mean of the tasks.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...analysis.statistics.resampling import interval, means, ratios
from ...prompts.words import Phrases, Words
from ...schemas.runtime.lens_trials import AssessmentRow, LabelledPrompt
from ...schemas.runtime.trials import digest
from ..resources.task_items import Labelled

ALL_TASKS = "*"
# A question's words are its row, then as many random words, then as many of other items'.
MEASURES = ("recall", "recall_unrelated", "recall_shuffled")


def with_baselines(labelled: Sequence[Labelled], words: Words, seed: int) -> list[LabelledPrompt]:
    """Return the items' questions, each with random words and other items' words added to its own.

    A random word shows what chance gives. Another item's word shows what a lens gives that ignores the prompt.
    """
    by_task: dict[str, set[Any]] = defaultdict(set)
    for item in labelled:
        by_task[item.task].update(item.question.words)
    questions = []
    for item in labelled:
        question, draw = item.question, random.Random(digest(seed, item.question.item))
        in_prompt = () if isinstance(words, Phrases) else question.token_ids
        related = {*in_prompt, *words.spellings(item.target or "")}.union(*question.words)
        pool = [token for token in words.pool if token not in related] or words.pool
        tokens = draw.choices(pool, k=len(question.words))
        unrelated = [words.spellings(words.texts[token]) or (token,) for token in tokens]
        others = sorted(word for word in by_task[item.task] if related.isdisjoint(word))
        shuffled = draw.choices(others, k=len(question.words)) if others else unrelated
        questions.append(replace(question, words=(*question.words, *unrelated, *shuffled)))
    return questions


@dataclass(frozen=True)
class Lead:
    """By how much a lens's headline recall exceeds a baseline's, with the 95% interval."""

    estimate: float
    low: float
    high: float


class Recall:
    """The recall of each lens on the same items, from the ranks of their words."""

    def __init__(
        self, items: Sequence[Labelled], ranks: Mapping[str, Any], k: int, layers: Sequence[int], best_of: Sequence[int]
    ) -> None:
        """`ranks` are by item, then lens, word and the place in `layers`."""
        self.items, self._ranks, self._k, self._layers = items, ranks, k, layers
        self._best_of = [layers.index(layer) for layer in best_of]
        self.sizes = Counter(item.task for item in items)

    def _scores(self, lens: str, measure: str) -> Any:
        """Return a row for each item: its score at the best layer, and then at each layer."""
        rows = []
        for item in self.items:
            ranks = np.reshape(self._ranks[item.question.item][lens], (len(MEASURES), -1, len(self._layers)))
            hits = ranks[MEASURES.index(measure)] <= self._k
            rows.append([hits[:, self._best_of].any(1).mean(), *hits.mean(0)])
        return np.array(rows)

    def values(self, lens: str) -> Iterator[AssessmentRow]:
        """Yield a lens's recall and its baselines, by task and layer. Layer -1 stands for the best layer."""
        tasks = np.array([item.task for item in self.items])
        for measure in MEASURES:
            scores = self._scores(lens, measure)
            means = {task: scores[tasks == task].mean(0) for task in self.sizes}
            for task, row in (means | {ALL_TASKS: np.mean([*means.values()], 0)}).items():
                count = self.sizes.get(task, len(self.items))
                for layer, value in zip([-1, *self._layers], row.tolist(), strict=True):
                    yield AssessmentRow(measure, task, layer, value, count)

    def lead(self, lens: str, baseline: tuple[str, str], seed: int) -> Lead:
        """Return a lens's lead over a baseline, which is a lens and a measure, paired by item."""
        shares = np.array([1 / self.sizes[item.task] for item in self.items])
        gaps = self._scores(lens, "recall")[:, 0] - self._scores(*baseline)[:, 0]
        clusters = np.unique([item.cluster for item in self.items], return_inverse=True)[1]
        leads = ratios(*means(np.column_stack([shares * gaps, shares]), clusters, seed).T)
        return Lead(float(leads[0]), *interval(leads))
