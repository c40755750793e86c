"""What a workbench returns. Each result shows itself in a notebook, and turns into a data frame or a spec."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from torch import Tensor

from ...analysis.result_text import EstimateTables, cell_table, search_table
from ...schemas.errors import InputError, quote, suggest
from ...schemas.fields.doses import as_written, setting_of
from ...schemas.runtime.records import JobRecord
from ...schemas.runtime.trials import Key
from ..grid import Grid
from .spec_writing import write_try
from .tries import Try

_TEXT = "white-space:pre-wrap;text-align:left;vertical-align:top;padding:.3em .7em"
_MOST_SHOWN = 20


class Origin(NamedTuple):
    """The trial that a result is of."""

    key: Key
    prompt: str
    tried: Try


class TryResult:
    """The base of all results: one prompt under one edit."""

    origin: Origin

    @property
    def condition(self) -> str:
        """The name of its edit: `clean`, `edited`, or the one that it was given, with any setting."""
        return self.origin.key.condition

    @property
    def dose(self) -> float | None:
        """The value of its edit's `{vary: [...]}`, if it has just one."""
        return setting_of(self.condition).dose

    @property
    def arm(self) -> str:
        """Its condition, with its seed, sample and window where they are not the first or the only one."""
        key = self.origin.key
        more = {"seed": key.seed or None, "sample": key.sample or None, "from layer": key.window_start}
        return ", ".join([key.condition, *(f"{name} {n}" for name, n in more.items() if n not in (None, -1))])

    def write_spec(self, path: str | Path, *, overwrite: bool = False, **fields: Any) -> Path:
        """Write the try as a spec file, with any further `fields`, such as `items` or `contrasts`. Return its path."""
        return write_try(self.origin.tried, path, overwrite, fields)

    def to_pandas(self) -> Any:
        """Return it as a data frame, with the key that a job's rows have."""
        return _frame([self])

    def _rows(self) -> Iterable[dict[str, Any]]:
        raise NotImplementedError

    def _cell_html(self) -> str:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return _side_by_side([self])


@dataclass(frozen=True)
class GeneratedText(TryResult):
    """What the model wrote."""

    text: str
    token_ids: list[int]
    """With the stop token, if one came."""
    finish_reason: str
    edit_share: float
    origin: Origin = field(repr=False, compare=False)

    def _rows(self) -> Iterable[dict[str, Any]]:
        return [{name: getattr(self, name) for name in ("text", "token_ids", "finish_reason", "edit_share")}]

    def _cell_html(self) -> str:
        return escape(self.text) + "…" * (self.finish_reason == "length") + _note(edit_share=self.edit_share)


@dataclass(frozen=True)
class NextTokenScores(TryResult):
    """How likely each candidate or continuation is to come next."""

    logprob: dict[str, float]
    rank: dict[str, int]
    kl: float
    """The divergence from the clean model's next token, in nats."""
    top: list[tuple[str, float]]
    """The likeliest tokens, with their log-probabilities."""
    edit_share: float
    tokens: dict[str, int]
    origin: Origin = field(repr=False, compare=False)

    def _rows(self) -> Iterable[dict[str, Any]]:
        common = {"top_token": self.top[0][0], "kl": self.kl, "edit_share": self.edit_share}
        return [
            {"candidate": name, "logprob": p, "rank": self.rank[name], "tokens": self.tokens[name], **common}
            for name, p in self.logprob.items()
        ]

    def _cell_html(self) -> str:
        lines = [f"<b>{escape(str(name))}</b> {p:.2f}, rank {self.rank[name]:,}" for name, p in self.logprob.items()]
        lines.append("likeliest: " + ", ".join(escape(repr(token)) for token, _ in self.top[:5]))
        return "<br>".join(lines) + _note(kl=self.kl, edit_share=self.edit_share)


@dataclass(frozen=True, eq=False)
class TriedGrid(Grid, TryResult):
    """The grid that a `Reader` gives, which it equals."""

    projections: dict[str, dict[int, list[float]]] = field(default_factory=dict)
    """`projections[name][layer][position]`, for what is tracked by `vectors`."""
    origin: Origin = field(kw_only=True, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and all(getattr(self, f.name) == getattr(other, f.name) for f in fields(Grid))

    def _rows(self) -> Iterator[dict[str, Any]]:
        tracked = {f"rank of {name}": ranks for name, ranks in self.ranks.items()}
        tracked |= {f"projection on {name}": values for name, values in self.projections.items()}  # type: ignore[misc]
        for layer in self.layers:
            for position, token in enumerate(self.tokens):
                place = {"position": position, "token": token, "layer": layer, "top_tokens": self.top[layer][position]}
                yield place | {name: by_layer[layer][position] for name, by_layer in tracked.items()}

    def _cell_html(self) -> str:
        return Grid._repr_html_(self)


class HiddenStates(dict[int, Tensor], TryResult):
    """A `[positions, d]` tensor for each layer, in float32 on the CPU."""

    def __init__(self, states: Mapping[int, Tensor], positions: list[int], tokens: list[str], origin: Origin) -> None:
        super().__init__(states)
        self.positions, self.tokens, self.origin = positions, tokens, origin

    def __reduce__(self) -> tuple[Any, ...]:
        return OrderedDict, (), None, None, iter(self.items())  # So that `torch.load` reads what `torch.save` wrote.

    def _rows(self) -> Iterator[dict[str, Any]]:
        for layer, states in self.items():
            for position, token, state in zip(self.positions, self.tokens, states.numpy(), strict=True):
                yield {"position": position, "token": token, "layer": layer, "state": state}

    def _cell_html(self) -> str:
        lines = (f"layer {n}: {list(h.shape)}, median norm {h.norm(dim=1).median():.4g}" for n, h in self.items())
        return "<br>".join(lines)


Result = TypeVar("Result", bound=TryResult)


class TryResults(list[Result], Generic[Result]):
    """The results of several prompts or edits, by prompt and then by edit. `results["name"]` takes one edit's."""

    of_one_prompt = False
    """Whether the try had one prompt, and no list. Only then is an edit's one result given bare."""

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, str):
            found = super().__getitem__(index)
            return TryResults(found) if isinstance(index, slice) else found
        if not (
            chosen := TryResults(result for result in self if index in (result.condition, as_written(result.condition)))
        ):
            names = dict.fromkeys(result.condition for result in self)
            raise KeyError(f"there is no condition {quote(index)}. {suggest(index, names)}")
        return chosen[0] if self.of_one_prompt and len(chosen) == 1 else chosen

    def write_spec(self, path: str | Path, *, overwrite: bool = False, **fields: Any) -> Path:
        """Write the whole try as a spec file, with any further `fields`. Return its path."""
        return self[0].write_spec(path, overwrite=overwrite, **fields)

    def to_pandas(self) -> Any:
        """Return all of them as one data frame."""
        return _frame(self)

    def _repr_html_(self) -> str:
        return _side_by_side(self)


class SubmittedJobs(list[JobRecord]):
    """The records that `submit` returns, which a notebook shows as the terminal would."""

    def to_pandas(self) -> Any:
        """Return the jobs' contrasts as a data frame."""
        return _pandas().DataFrame({"job": job.job, **row.model_dump()} for job in self for row in job.contrasts)

    def _repr_html_(self) -> str:
        parts = []
        for record in self:
            estimates = EstimateTables(record)
            parts.append(f"<p><b>{escape(record.job)}</b>: {record.state}, {record.trials_done}/{record.trials}</p>")
            tables = [search_table(record)] if record.search else [cell_table(record, record.cells), *estimates.tables]
            for table in filter(None, tables):
                rows = [[escape(str(cell)) for cell in row] for row in zip(*table.values(), strict=True)]
                parts.append(_table(list(table), rows))
            notes = [line for model in record.models for line in model.findings]
            notes += [f"Warning {number}: {text}" for text, number in estimates.warnings.items() if not record.search]
            notes += [f"Warning: {text}" for text in (*record.result_warnings, *record.warnings)]
            parts += [f"<p>{escape(note)}</p>" for note in filter(None, (estimates.omitted, *notes))]
        return "".join(parts)

    def __repr__(self) -> str:
        return f"[{', '.join(f'<job {job.job}: {job.state}, {job.trials_done}/{job.trials}>' for job in self)}]"


def _pandas() -> Any:
    if not find_spec("pandas"):
        raise InputError("a data frame needs pandas. In jsvc's checkout, run `.venv/bin/pip install '.[notebook]'`.")
    import pandas

    return pandas


def _frame(results: Sequence[TryResult]) -> Any:
    rows, varied = [], any(result.dose is not None for result in results)
    for result in results:
        key = {name: value for name, value in result.origin.key._asdict().items() if name != "format"}
        key |= {"dose": result.dose} if varied else {}
        rows += [key | {"prompt": result.origin.prompt} | row for row in result._rows()]
    return _pandas().DataFrame(rows)


def _side_by_side(results: Sequence[TryResult]) -> str:
    """Return a table with a row for each prompt, and a column for each arm."""
    by_prompt: dict[tuple[str, str], dict[str, TryResult]] = {}
    for result in results:
        by_prompt.setdefault((result.origin.key.item, result.origin.prompt), {})[result.arm] = result
    arms = list(dict.fromkeys(result.arm for result in results))
    rows = [
        [escape(prompt), *(own[arm]._cell_html() if arm in own else "" for arm in arms)]
        for (_, prompt), own in list(by_prompt.items())[:_MOST_SHOWN]
    ]
    rest = f"<p>and {len(by_prompt) - _MOST_SHOWN:,} more prompts</p>" * (len(by_prompt) > _MOST_SHOWN)
    return _table(["prompt", *arms], rows) + rest


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """`rows` are HTML already. The classes keep Jupyter from reading dollar signs as mathematics."""
    head = "".join(f'<th style="{_TEXT}">{escape(heading)}</th>' for heading in headings)
    body = "".join("<tr>" + "".join(f'<td style="{_TEXT}">{cell}</td>' for cell in row) + "</tr>" for row in rows)
    return f'<table class="tex2jax_ignore mathjax_ignore"><tr>{head}</tr>{body}</table>'


def _note(**numbers: float) -> str:
    shown = ", ".join(f"{name.replace('_', ' ')} {value:.3g}" for name, value in numbers.items() if value)
    return f'<br><small style="opacity:.7">{shown}</small>' if shown else ""
