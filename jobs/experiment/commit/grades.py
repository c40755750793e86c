"""From a trial's output to the graded columns of its row, at its full length and at each `grade_at` limit."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ....analysis.grading import GRADER_VERSION, grade, parse_gold
from ....prompts.items import Item
from ....prompts.templates import render
from ....schemas.errors import InputError, about, quote
from ....schemas.runtime.trials import Generation, digest
from ....schemas.spec.contrast_spec import GradeSpec


class Grades:
    """The gold answers of a job's items, and the grades that replies get by them."""

    def __init__(self, spec: GradeSpec | None, items: Iterable[Item], former: Iterable[Item] = ()) -> None:
        """Refuses a gold answer that can't be parsed.

        But `former` items are no longer in the spec, where nobody can mend them. Such a one is left ungraded.
        """
        self._by = spec.by if spec else None
        self._golds: dict[str, str] = {}
        self._faults: dict[str, str] = {}
        if spec:
            for item in items:
                with about(f"grade.gold, item {quote(item.id)}"):
                    self._golds[item.id] = parse_gold(spec.by, render(spec.gold, item.fields))
            for item in former:
                try:
                    self._golds[item.id] = parse_gold(spec.by, render(spec.gold, item.fields))
                except InputError as error:
                    self._faults[item.id] = str(error)

    def gold(self, item: str) -> str | None:
        """The item's gold answer, as it is stored and compared."""
        return self._golds.get(item)

    def fingerprint(self, item: str) -> str | None:
        """A hash of all that decides a grade, besides the text."""
        return _fingerprint(self._by, self._golds[item], GRADER_VERSION) if item in self._golds else None

    def is_outdated(self, row: Mapping[str, Any]) -> bool:
        """Whether an earlier version of this grader has graded the row, or it lacks a grade that it can now have."""
        if row["gold"] is None:
            return row["item"] in self._golds
        earlier = (_fingerprint(self._by, row["gold"], version) for version in range(1, GRADER_VERSION))
        return row["grade_fingerprint"] in earlier

    def columns(self, output: Generation, opening: str, limits: Sequence[int], tokenizer: Any) -> dict[str, Any]:
        """`opening` is the prompt's. It is stored, as each prefix's text is, so that regrading needs no tokenizer."""
        whole, prefixes = {"text": output.text, "finish_reason": output.finish_reason}, []
        for limit in sorted(set(limits)):
            prefixes.append(whole | {"token_limit": limit})
            if len(output.token_ids) > limit:  # Had a stop token or string come by then, the text would have ended.
                text = tokenizer.decode(output.token_ids[:limit], clean_up_tokenization_spaces=False)
                prefixes[-1] |= {"text": text, "finish_reason": "length"}
        return self.graded(whole | {"item": output.key.item, "opening": opening, "prefixes": prefixes})

    def graded(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """The row, with all its grades made anew."""
        gold = self._golds.get(row["item"])

        def marks(text: Mapping[str, Any]) -> dict[str, Any]:
            if not self._by or gold is None:
                return {"answer": None, "correct": None, "grade_error": self._faults.get(row["item"])}
            return grade(self._by, gold, row["opening"], text["text"], text["finish_reason"] == "length")._asdict()

        whole = marks(row)
        same = (row["text"], row["finish_reason"])
        prefixes = [
            each | (whole if (each["text"], each["finish_reason"]) == same else marks(each)) for each in row["prefixes"]
        ]
        return {**row, **whole, "gold": gold, "prefixes": prefixes, "grade_fingerprint": self.fingerprint(row["item"])}


@lru_cache(maxsize=1024)
def _fingerprint(by: str | None, gold: str, version: int) -> str:
    return digest(by, gold) if version == 1 else digest(by, gold, version)  # The first version had no number.
