"""Doses. A condition with `{vary: [...]}` is one condition for each setting, named as in `ablated[k=4 layers=light]`.

The name holds the whole setting. So a trial's key needs no further part, and a dose is a condition like any other.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple, TypeVar

_PAIR = r"[\w.]+=[^\s\[\]=]+"
SETTING_IN_A_NAME = re.compile(rf"\[({_PAIR}(?: {_PAIR})*)\]\Z")
_UNQUOTED = re.compile(rf"""("[^"]*")|'([\w.-]+\[{_PAIR}(?: {_PAIR})*\])'|(\w+\[{_PAIR}(?: {_PAIR})*\])""")
_NUMBER = re.compile(r"-?[0-9.]+(e[-+][0-9]+)?")

Member = TypeVar("Member")


class Setting(NamedTuple):
    """The value, as text, of each varied field. A condition that varies nothing has the empty setting."""

    values: tuple[tuple[str, str], ...] = ()
    dose: float | None = None
    """Its number, if it has just one. A varied band does not count, and a single layer only where nothing else does."""

    @classmethod
    def of(cls, values: Iterable[tuple[str, str]]) -> "Setting":
        """Return the setting that has these values."""
        setting = cls(tuple(dict(values).items()))
        texts = setting.numbers or [text for _, text in setting.values]
        return setting._replace(dose=float(texts[0])) if len(texts) == 1 and _NUMBER.fullmatch(texts[0]) else setting

    @classmethod
    def parse(cls, text: str) -> "Setting":
        """Return the setting that a text such as `k=4 layers=light` spells."""
        return cls.of((field, value) for field, _, value in (pair.partition("=") for pair in text.split()))

    @classmethod
    def joined(cls, settings: Sequence["Setting"]) -> "Setting":
        """Return the setting of a contrast whose cells have these, which agree."""
        doses = {setting.dose for setting in [one for one in settings if one.numbers] or settings if setting.values}
        values = dict(pair for setting in settings for pair in setting.values)
        return cls(tuple(values.items()), doses.pop() if len(doses) == 1 else None)

    @property
    def numbers(self) -> list[str]:
        """The values of its fields other than layers."""
        return [text for field, text in self.values if not names_layers(field)]

    def agrees_with(self, other: "Setting") -> bool:
        """Say whether cells at the two are paired: they agree on each field that both vary, and on a single dose."""
        theirs = dict(other.values)
        same_dose = len(self.numbers) != 1 or len(other.numbers) != 1 or self.numbers == other.numbers
        return same_dose and all(theirs.get(field, text) == text for field, text in self.values)

    def name(self, condition: str) -> str:
        """Return the name of a condition at this setting."""
        return f"{condition}[{self}]" if self.values else condition

    def __str__(self) -> str:
        return " ".join(f"{field}={text}" for field, text in self.values)


def names_layers(field: str) -> bool:
    """Say whether a varied field's values are layers."""
    return field.rpartition(".")[2] in ("layers", "within")


def as_written(name: str) -> str:
    """Return the name of a condition or a cell without its setting, which is the name that the spec has."""
    return SETTING_IN_A_NAME.sub("", name)


def setting_of(name: str) -> Setting:
    """Return the setting in the name of a condition or a cell."""
    return Setting.parse(found[1] if (found := SETTING_IN_A_NAME.search(name)) else "")


def with_settings_quoted(sql: str) -> str:
    """Return an expression of cells in which each name that has a setting is one name to SQL, however it was quoted."""
    return _UNQUOTED.sub(lambda found: found[1] or f'"{found[2] or found[3]}"', sql)


def paired(groups: Iterable[Sequence[tuple[Setting, Member]]]) -> list[list[tuple[Setting, Member]]]:
    """Return each way to take one member of every group so that all their settings agree."""
    ways: list[list[tuple[Setting, Member]]] = [[]]
    for group in groups:
        longer = ([*way, member] for way in ways for member in group)
        ways = [way for way in longer if all(a.agrees_with(b) for (a, _), (b, _) in combinations(way, 2))]
    return ways
