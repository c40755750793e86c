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
from ...prompts.words import Words
from ...schemas.runtime.lens_trials import Question, Value
from ...schemas.runtime.trials import digest
from ..resources.task_items import Labelled

ALL_TASKS = "*"
# A question's words are its own, then as many random words, then as many of other items'.
MEASURES = ("recall", "recall_unrelated", "recall_shuffled")


def with_baselines(labelled: Sequence[Labelled], words: Words, seed: int) -> list[Question]:
    """A random word shows what chance gives. Another item's word shows what a lens gives that ignores the prompt."""
    by_task: dict[str, set[Any]] = defaultdict(set)
    for each in labelled:
        by_task[each.task].update(each.question.words)
    questions = []
    for each in labelled:
        question, draw = each.question, random.Random(digest(seed, each.question.item))
        related = {
            *question.token_ids,
            *words.spellings(each.target or ""),
            *(t for own in question.words for t in own),
        }
        pool = [token for token in words.pool if token not in related] or words.pool
        tokens = draw.choices(pool, k=len(question.words))
        unrelated = [words.spellings(words.texts[token]) or (token,) for token in tokens]
        others = sorted(word for word in by_task[each.task] if related.isdisjoint(word))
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
    def __init__(
        self, items: Sequence[Labelled], ranks: Mapping[str, Any], k: int, layers: Sequence[int], best_of: Sequence[int]
    ) -> None:
        """`ranks` are by item, then lens, word and the place in `layers`."""
        self.items, self._ranks, self._k, self._layers = items, ranks, k, layers
        self._best_of = [layers.index(layer) for layer in best_of]
        self.sizes = Counter(each.task for each in items)

    def _scores(self, lens: str, measure: str) -> Any:
        """By item: at the best layer, and then at each."""
        rows = []
        for each in self.items:
            ranks = np.reshape(self._ranks[each.question.item][lens], (len(MEASURES), -1, len(self._layers)))
            hits = ranks[MEASURES.index(measure)] <= self._k
            rows.append([hits[:, self._best_of].any(1).mean(), *hits.mean(0)])
        return np.array(rows)

    def values(self, lens: str) -> Iterator[Value]:
        tasks = np.array([each.task for each in self.items])
        for measure in MEASURES:
            scores = self._scores(lens, measure)
            means = {task: scores[tasks == task].mean(0) for task in self.sizes}
            for task, own in (means | {ALL_TASKS: np.mean([*means.values()], 0)}).items():
                count = self.sizes.get(task, len(self.items))
                for layer, value in zip([-1, *self._layers], own.tolist(), strict=True):
                    yield Value(measure, task, layer, value, count)

    def lead(self, lens: str, baseline: tuple[str, str], seed: int) -> Lead:
        """Over the baseline's lens and measure, paired by item."""
        shares = np.array([1 / self.sizes[each.task] for each in self.items])
        gaps = self._scores(lens, "recall")[:, 0] - self._scores(*baseline)[:, 0]
        clusters = np.unique([each.cluster for each in self.items], return_inverse=True)[1]
        leads = ratios(*means(np.column_stack([shares * gaps, shares]), clusters, seed).T)
        return Lead(float(leads[0]), *interval(leads))
