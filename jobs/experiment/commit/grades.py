"""From a trial's output to the graded columns of its row, at its full length and at each `grade_at` limit."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from ....analysis.grading import GRADER_VERSION
from ....analysis.grading.declarations import Reply
from ....analysis.grading.grader import Grade, grader_for
from ....prompts.items import Item
from ....schemas.errors import InputError, about, quote
from ....schemas.fields.field_types import IDENTITY
from ....schemas.fields.templates import render
from ....schemas.runtime.trials import Generation, digest
from ....schemas.spec.grade_spec import GradeSpec


class Grades:
    """The gold answers of a job's items, and the grades that replies get by them."""

    def __init__(self, spec: GradeSpec | None, items: Iterable[Item], former: Iterable[Item] = ()) -> None:
        """Parse each item's gold answer, and refuse one that can't be parsed.

        `former` items are no longer in the spec, where nobody can mend them. Such a one is left ungraded instead.
        """
        self._grader = grader = grader_for(spec) if spec else None
        self._identity = _identity(spec) if spec else None
        self._golds: dict[str, str] = {}
        self._faults: dict[str, str] = {}
        self.read_fields = bool(grader and grader.reads_fields)
        """Whether a grade depends on all of an item's fields, and not on its gold answer alone."""
        items, former = list(items), list(former)
        self._fields = {item.id: item.fields for item in (*items, *former)}
        self._judged: dict[str, Grade] = {}  # A user's function may be slow, or cost money.
        if grader:
            for item in items:
                with about(f"grade.gold, item {quote(item.id)}"):
                    self._golds[item.id] = grader.parse_gold(render(grader.spec.gold, item.fields))
            for item in former:
                try:
                    self._golds[item.id] = grader.parse_gold(render(grader.spec.gold, item.fields))
                except InputError as error:
                    self._faults[item.id] = str(error)

    def gold(self, item: str) -> str | None:
        """Return an item's gold answer, as it is stored and compared."""
        return self._golds.get(item)

    def fingerprint(self, item: str) -> str | None:
        """Return a hash of all that decides an item's grades, besides the text."""
        if item in self._golds and self.read_fields:
            return digest(self._identity, self._golds[item], self._fields[item])
        return _fingerprint(self._identity, self._golds[item], GRADER_VERSION) if item in self._golds else None

    def is_outdated(self, row: Mapping[str, Any]) -> bool:
        """Whether an earlier version of this grader has graded the row, or it lacks a grade that it can now have."""
        if row["gold"] is None:
            return row["item"] in self._golds
        earlier = (_fingerprint(self._identity, row["gold"], version) for version in range(1, GRADER_VERSION))
        return row["grade_fingerprint"] in earlier

    def columns(self, output: Generation, opening: str, limits: Sequence[int], tokenizer: Any) -> dict[str, Any]:
        """Return the graded columns of an output's row. `opening` is the end of its prompt.

        The opening is stored, as each prefix's text is, so that regrading needs no tokenizer.
        """
        whole, prefixes = {"text": output.text, "finish_reason": output.finish_reason}, []
        for limit in sorted(set(limits)):
            prefixes.append(whole | {"token_limit": limit})
            if len(output.token_ids) > limit:  # Had a stop token or string come by then, the text would have ended.
                text = tokenizer.decode(output.token_ids[:limit], clean_up_tokenization_spaces=False)
                prefixes[-1] |= {"text": text, "finish_reason": "length"}
        return self.graded(whole | {"item": output.key.item, "opening": opening, "prefixes": prefixes})

    def graded(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Return the row with all its grades made anew."""
        gold = self._golds.get(row["item"])

        @cache  # A prefix is often the whole text.
        def marks(text: str, finish_reason: str) -> dict[str, Any]:
            if not self._grader or gold is None:
                return {"answer": None, "correct": None, "grade_error": self._faults.get(row["item"])}
            reply = Reply.after_thinking(row["opening"], text, finish_reason == "length")
            if not self.read_fields:
                return self._grader.grade(gold, reply)._asdict()
            if (judged := digest(row["item"], text)) not in self._judged:
                self._judged[judged] = self._grader.grade_item(gold, reply, text, self._fields[row["item"]])
            return self._judged[judged]._asdict()

        whole, *prefixes = ({**text, **marks(text["text"], text["finish_reason"])} for text in (row, *row["prefixes"]))
        return whole | {"gold": gold, "prefixes": prefixes, "grade_fingerprint": self.fingerprint(row["item"])}


def _identity(spec: GradeSpec) -> str:
    """Return what stands for the grader in a fingerprint: its name, hashed with its options if any is set."""
    options = spec.model_dump(exclude={"gold", "by"}, context=IDENTITY)
    return digest(spec.by, options) if options else spec.by


def first_fault(rows: Iterable[Mapping[str, Any]]) -> str | None:
    """Return where and how a user's grader first failed on these rows of `generations`, if it did."""
    for row in rows:
        for text in (row, *row["prefixes"]):
            if text["grade_error"] and row["gold"] is not None:
                return f"for item {quote(row['item'])} in {row['format']}.{row['condition']}, {text['grade_error']}"
    return None


@lru_cache(maxsize=1024)
def _fingerprint(grader: str | None, gold: str, version: int) -> str:
    return digest(grader, gold) if version == 1 else digest(grader, gold, version)  # The first version had no number.
