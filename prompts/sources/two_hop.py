"""The bundled `two_hop` set: each clue to an entity in `facts.toml`, crossed with each relation of that entity.

Every choice is made by a hash of what it is made for, so the set is the same on every machine.
"""

import hashlib
import re
import tomllib
from collections.abc import Iterator
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

Row = dict[str, str]
Fields = dict[str, Any]

FIRST_SAMPLE = 150
"""The size of the sample `first`. The sample `fresh` is twice as large."""

_RELATED = {("france", "french"), ("denmark", "danish")}
"""Names of one root that spelling does not give away."""


def two_hop() -> list[Fields]:
    """Return the set's items, shuffled so that a `limit` takes some of every topic."""
    return [dict(item) for item in _built_once()]


@cache
def _built_once() -> list[Fields]:
    sections = tomllib.loads((Path(__file__).parents[1] / "bundled" / "facts.toml").read_text(encoding="utf-8"))
    items = [item for kind, section in sections.items() for item in _items(kind, section)]
    items.sort(key=lambda item: _hash(item["name"]))
    samples = _samples(items)
    return [item | {"sample": samples.get(item["name"], "rest")} for item in items]


def overlap(intermediate: str, answer: str) -> bool:
    """Return whether one name gives the other away: Hungary and Hungarian, or zinc and Zn."""
    intermediate, answer = intermediate.lower(), answer.lower()
    shared = 1 if len(answer) <= 2 else 3
    return intermediate[:shared] == answer[:shared] or (intermediate, answer) in _RELATED


def _items(kind: str, section: dict[str, Any]) -> Iterator[Fields]:
    rows = _table(section)
    partners = rows if "ordered" in section else rows[: len(rows) // 2]
    for row in rows:
        for cue, cell, clue in _clues(row, section["cues"]):
            for relation, (cloze, question) in section["relations"].items():
                name = "-".join(re.findall(r"\w+", f"{kind} {cell} {relation}".lower()))
                if cue == relation or not row[relation] or _gives_away(cell, row["name"], row[relation]):
                    continue
                partner = _partner(row, partners, relation, clue, name)
                yield {
                    "name": name,
                    "prompt": cloze.format(clue),
                    "generic_prompt": cloze.format(section["generic"]),
                    "question": question.format(clue),
                    "intermediate": row["name"],
                    "answer": row[relation],
                    "swap_to": partner["name"],
                    "swap_answer": partner[relation],
                    "topic": section["topic"],
                    "intermediate_type": kind,
                    "cue": cue,
                    "relation": relation,
                    "lexical_overlap": any(overlap(fact["name"], fact[relation]) for fact in (row, partner)),
                    "entity": f"{kind}:{row['name']}",
                }


def _table(section: dict[str, Any]) -> list[Row]:
    header, *lines = ([cell.strip() for cell in line.split("|")] for line in section["table"].splitlines())
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    if "ordered" not in section:
        return rows
    names = [row["name"] for row in rows]
    names = [names[-1], *names, names[0]] if section["ordered"] == "ring" else ["", *names, ""]
    return [row | {"previous": names[index], "next": names[index + 2]} for index, row in enumerate(rows)]


def _clues(row: Row, cues: dict[str, str]) -> Iterator[tuple[str, str, str]]:
    for cue, wording in cues.items():
        for cell in filter(None, row[cue].split("; ")):
            yield cue, cell, wording.format(cell)


def _gives_away(clue: str, *names: str) -> bool:
    """Return whether a clue gives a name away, as 'Tunis' does Tunisia, so that there is no hop to make."""
    return not _stems(clue).isdisjoint(name.lower()[:4] for name in names)


@cache
def _stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall(r"\w+", text.lower())}


def _partner(row: Row, partners: list[Row], relation: str, clue: str, name: str) -> Row:
    """Return the entity to swap to: if possible, one that would not make a filter drop the item."""

    def fits(other: Row) -> bool:
        words = (other["name"], other[relation])
        distinct = len({row["name"], row[relation], *words} - {""}) == 4
        return distinct and not _gives_away(clue, *words)

    def preference(other: Row) -> tuple[bool, bool, bytes]:
        spoils = overlap(other["name"], other[relation]) and not overlap(row["name"], row[relation])
        return " " in other[relation], spoils, _hash(f"{name} {other['name']}")

    return min(filter(fits, partners), key=preference)


def _samples(items: list[Fields]) -> dict[str, str]:
    """Return `first` or `fresh` for the name of each item that is in a sample.

    The two samples share no entity, ask for no fact twice, and have the same mix of question types.
    """
    entities: dict[str, list[str]] = {}
    for kind, entity in sorted({(item["intermediate_type"], item["entity"]) for item in items}, key=_hash):
        entities.setdefault(kind, []).append(entity)
    first = {entity for of_a_kind in entities.values() for entity in of_a_kind[::3]}

    facts = {(item["entity"], item["relation"]): item for item in items}
    pools: dict[tuple[str, str], tuple[list[str], list[str]]] = {}
    for item in facts.values():
        firsts, others = pools.setdefault((item["intermediate_type"], item["relation"]), ([], []))
        (firsts if item["entity"] in first else others).append(item["name"])

    by_type = [zip(firsts, others[::2], others[1::2], strict=False) for firsts, others in pools.values()]
    triples = [triple for turn in zip_longest(*by_type) for triple in turn if triple][:FIRST_SAMPLE]
    return {name: "fresh" if place else "first" for triple in triples for place, name in enumerate(triple)}


def _hash(key: object) -> bytes:
    return hashlib.sha256(str(key).encode()).digest()
