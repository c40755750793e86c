"""Where a job's items come from, and which of them it takes.

`SOURCES` declares each source. The class that reads its rows is in `prompts/sources/`.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from ..errors import InputError, quote, suggest
from ..fields.field_types import (
    A_NUMBER_TOO,
    Count,
    Name,
    Positive,
    Section,
    SpecPath,
    Template,
    Templates,
    Text,
    Texts,
)
from ..fields.template_syntax import parse_template


class KnownDataset(NamedTuple):
    """A Hub data set with a short name: where its rows are, and the `id` and `cluster` that it comes with."""

    repository: str
    config: str
    split: str
    id: tuple[str, ...] = ()
    cluster: str | None = None


DATASETS = {
    "gsm8k": KnownDataset("openai/gsm8k", "main", "test"),
    "math500": KnownDataset("HuggingFaceH4/MATH-500", "default", "test", ("unique_id",)),
    "aime2024": KnownDataset("HuggingFaceH4/aime_2024", "default", "train", ("id",)),
    # Its `id` is the template, whose instances are not independent.
    "gsm-symbolic": KnownDataset("apple/GSM-Symbolic", "main", "test", ("id", "instance"), "id"),
    "wikitext": KnownDataset("Salesforce/wikitext", "wikitext-103-raw-v1", "train"),
}
_BUNDLED_SETS: dict[str, dict[str, Any]] = {
    "two_hop": {"id": ["name"], "cluster": "entity"},
    "puns": {"id": ["word"]},
    "riddles": {"id": ["answer"]},
    "senses": {"id": ["group", "sense"], "cluster": "group"},
}
_HUB_SETS = {name: dataset._asdict() for name, dataset in DATASETS.items()}
_GENERATED_SETS = {"arithmetic": {"id": ["expression"]}}

GENERATED = 384
"""How many items a generator makes where the spec gives no `count`."""


class SourceKind(NamedTuple):
    """What a spec, a plan and a report must know of a source of items, without reading it."""

    key: str
    """The field of `ItemsSpec` that chooses this source."""
    phrase: Callable[[Mapping[str, Any]], str]
    """From a stored spec's `items`, the words that follow "The items came from" in the methods paragraph."""
    takes: tuple[str, ...] = ()
    """The keys that it takes, of those that are not for every source."""
    known: Mapping[str, Mapping[str, Any]] = {}
    """For some values of `key`, the defaults of `id`, `cluster` and the keys in `takes`."""
    reads_store: bool = False
    """Whether its rows are other jobs' results, so that its job waits for those before it."""


def _file_phrase(items: Mapping[str, Any]) -> str:
    name = path.name if (path := PurePath(items["path"])).is_absolute() else items["path"]
    return name + (f" (sheet {items['sheet']})" if items.get("sheet") else "")


_FILE_KEYS = ("columns", "sheet", "under")
SOURCES = (
    SourceKind("path", _file_phrase, _FILE_KEYS),
    SourceKind("bundled", "jsvc's model-written set {bundled}".format_map, known=_BUNDLED_SETS),
    SourceKind("dataset", "the data set {dataset}".format_map, ("config", "split", "revision", *_FILE_KEYS), _HUB_SETS),
    SourceKind("generator", "jsvc's generator of {generator}".format_map, ("count", "seed"), _GENERATED_SETS),
    SourceKind("query", lambda _: "a query over earlier results", reads_store=True),
)


def repository_of(dataset: str) -> str:
    """Return the Hub id that a spec's `dataset` stands for."""
    return DATASETS[dataset].repository if dataset in DATASETS else dataset


class OptionsSpec(Section):
    """Lettered options. Each item gains `lettered` and `letters`, and with an answer `gold_letter` and `gold_text`."""

    of: Annotated[Texts, Field(min_length=1)]
    """The field that holds the options, or one field for each option."""
    answer: Text | None = None
    """The field that says which option is right."""
    answer_is: Literal["index_from_0", "index_from_1", "label", "text"] | None = None
    """How it says so. `label` is the option's label in the source, or else its letter. Required with `answer`."""
    line: Template = "{letter}. {text}"
    """One option's line in `lettered`."""

    @field_validator("line")
    @classmethod
    def _show_letter_and_text(cls, line: str) -> str:
        if {text for text, in_braces in parse_template(line) if in_braces} != {"letter", "text"}:
            raise InputError(f"{quote(line)} must have {{letter}} and {{text}}, and no other field.")
        return line

    @model_validator(mode="after")
    def _leave_nothing_to_guess(self) -> Self:
        if self.answer and not self.answer_is:
            raise InputError(
                "an answer such as 2 could be a place, a label or an option's text. "
                "Give 'answer_is': index_from_0, index_from_1, label or text."
            )
        if self.answer_is and not self.answer:
            raise InputError("'answer_is' needs 'answer', the field that says which option is right. Add it.")
        return self


class OccurrencesSpec(Section):
    """Phrases to find in each row. Each find is an item, with the `phrase` and the `text` that stops just before it."""

    of: Annotated[Templates, Field(min_length=1)]
    """The phrases, or templates of them. They are found as whole words, in the case in which they are written."""
    field: Text = "text"
    """The field that is searched."""
    most: Positive | None = None
    """The most items for one phrase. Default: no limit."""
    characters: Positive = 2000
    """The most characters that are kept of the text before a phrase."""


class ItemsSpec(Section):
    """One source of rows, the fields to add to them, and which of them become items."""

    path: SpecPath | None = None
    """A CSV, TSV, JSON, JSON Lines, Parquet, Excel (.xlsx) or text file."""
    bundled: Text | None = None
    """A set that comes with jsvc."""
    dataset: Text | None = None
    """A known name, or a Hub id."""
    generator: Literal["arithmetic"] | None = None
    """Items made by a program."""
    query: Text | None = None
    """A SELECT over the store, whose rows are the items."""
    # No expression may come twice, and some kinds have barely enough to fill their share of 6,000.
    count: Annotated[int, Field(strict=True, ge=1, le=6000)] | None = None
    """How many items a generator makes. Default: 384."""
    seed: Count | None = None
    """The seed of a generator. Default: 0."""
    config: Text | None = None
    """The config of a data set."""
    split: Text | None = None
    """The split of a data set."""
    revision: Text | None = None
    """The revision of a data set. Default: the newest, and then the one recorded."""
    columns: list[Text] = []
    """The names of the columns, for a CSV, TSV or Excel file that has no header."""
    sheet: Annotated[Text, A_NUMBER_TOO] | None = None
    """The name of an Excel file's sheet. Default: the only one that is visible and not empty."""
    under: Text | None = None
    """The key or path of the list of items in a JSON object. Default: `items`, or its only list of items."""
    rename: dict[str, Text] = {}
    """Old names of fields to new ones."""
    derive: dict[Name, Text] = {}
    """New fields, each a SQL expression over the row's fields and those derived before it."""
    options: OptionsSpec | None = None
    """Letter each item's options, and find the right letter."""
    where: Text | None = None
    """A SQL condition on the fields."""
    offset: Count = 0
    """Rows to skip."""
    occurrences: OccurrencesSpec | None = Field(default=None, exclude_if=lambda given: given is None)
    """Make an item of each place where a phrase occurs in the rows that `where` and `offset` leave."""
    limit: Positive | None = None
    """The most items to take."""
    id: Texts = []
    """The fields that name an item. Default: the row's number."""
    cluster: Text | None = None
    """The field by which intervals resample."""

    @property
    def source(self) -> SourceKind:
        """The declaration of the one source that the spec names."""
        return next(source for source in SOURCES if getattr(self, source.key) is not None)

    @model_validator(mode="before")
    @classmethod
    def _fill_in_a_known_source(cls, given: Any) -> Any:
        """Add a known set's defaults. A dumped spec can't tell a key left out from `id: []` or `cluster: null`."""
        if not isinstance(given, dict):
            return given
        if isinstance(given.get("bundled"), str):
            given = given | {"bundled": given["bundled"].replace("-", "_")}
        for source in SOURCES:
            if known := source.known.get(str(given.get(source.key))):
                given = given | {key: known[key] for key in source.takes if key in known and given.get(key) is None}
                return _with_defaults(given, known.get("id", ()), known.get("cluster"))
        return given

    @field_validator("dataset")
    @classmethod
    def _name_a_dataset(cls, name: str | None) -> str | None:
        if name and name not in DATASETS and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
            raise InputError(
                f"{quote(name)} is neither a known data set nor a Hub id (owner/name). "
                f"{suggest(name.lower(), DATASETS)} A variant goes in 'config', and a file in 'path'."
            )
        return name

    @field_validator("rename")
    @classmethod
    def _keep_new_names_apart(cls, rename: dict[str, str]) -> dict[str, str]:
        olds: dict[str, str] = {}
        for old, new in rename.items():
            if olds.setdefault(new, old) != old:
                raise InputError(f"both {quote(olds[new])} and {quote(old)} would become {quote(new)}. Change one.")
        return rename

    @field_validator("columns")
    @classmethod
    def _name_columns_apart(cls, columns: list[str]) -> list[str]:
        lowered = [name.lower() for name in columns]
        if repeated := [name for name in columns if lowered.count(name.lower()) > 1]:
            raise InputError(f"two columns are named {quote(repeated[0])}, case aside. Rename one.")
        return columns

    @model_validator(mode="after")
    def _have_one_source(self) -> Self:
        if sum(getattr(self, source.key) is not None for source in SOURCES) != 1:
            raise InputError(f"give one source: either {' or '.join(repr(source.key) for source in SOURCES)}.")
        for key, value in self:
            takers = " or a ".join(repr(source.key) for source in SOURCES if key in source.takes)
            if takers and key not in self.source.takes and value not in (None, []):
                remedy = "To take fewer items, use 'limit'." if key == "count" else "Remove it."
                raise InputError(f"{key!r} is only for a {takers}. {remedy}")
        return self


def _with_defaults(given: dict[str, Any], id_fields: Sequence[str], cluster: str | None) -> dict[str, Any]:
    """Return `given` with a default `id` and `cluster`, under the names that its `rename` gives those fields."""
    pairs = given["rename"].items() if isinstance(given.get("rename"), dict) else ()
    renamed = {old: new for old, new in pairs if isinstance(new, str) and new}
    return {"id": [renamed.get(name, name) for name in id_fields], "cluster": renamed.get(cluster, cluster), **given}
