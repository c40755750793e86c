"""One model's stored rows, matched with the trials that the spec has. The long tables are streamed, never loaded."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from ...schemas.errors import InputError, first_line, quote
from ...schemas.fields.sql_trees import run
from ...schemas.runtime.tables import TABLES
from ...schemas.runtime.trials import Key
from ...storage.store import Store, owners
from ..design import WHOLE, Design, ModelTrials
from .expressions import ROW, identifier

_TOKENS = "coalesce(tokens, 1)"  # The first release scored single tokens, and did not count them.
SCORES = {name: name for name in ("logprob", "log_odds", "rank", "token_id")} | {
    "tokens": _TOKENS,
    "per_token": f"logprob / {_TOKENS}",
    "perplexity": f"exp(-logprob / {_TOKENS})",
}
"""What a metric can read for each candidate, with its SQL over a row of `scores`."""
_RUNS = "list_zip({ids}[:-4], {ids}[2:-3], {ids}[3:-2], {ids}[4:])"
_DERIVED = {
    "length": "len({ids})",
    "repetition": f"CASE WHEN len({{ids}}) <= 4 THEN 0 ELSE 1 - list_unique({_RUNS}) / (len({{ids}}) - 3) END",
    "kl": "coalesce(kl, CASE WHEN edit_share = 0 THEN 0 END)",  # Clean rows may be older than `record: [kl]`.
}
OF_A_TRIAL = {
    "generations": [
        *(name for name in TABLES["generations"].names if name not in (*Key._fields, "prefixes")),
        *("length", "repetition"),
    ],
    "scores": ["top_id", "top_token", "edit_share", "prompt_ids", "kl"],
    "readouts": ["edit_share"],
}
"""The columns of each main table that have one value for a whole trial, and what is worked out from them."""
OF_THE_WHOLE_TEXT = ("edit_share", "kl")
"""Those of them that are not known at a `grade_at` limit."""
NAMES_THAT_YIELD = ("kl", "length", "repetition", "tokens")
"""Columns that came after the first release. A spec may have a metric of such a name, which then means the metric."""

_ROW, _KEY = identifier(ROW), ", ".join(map(identifier, Key._fields))
_IN_A_PREFIX = TABLES["generations"].field("prefixes").type.value_type.names


def label_of(name: str, column: str, names: Sequence[str]) -> str:
    """Return the SQL column of a candidate or a concept. SQL can't tell `A` from `a`, so it has a number too."""
    return f"{name}.{column}#{names.index(name)}"


class StoredRows:
    """One model's rows of a job. With no keys and no sources, the tables have their columns and no rows."""

    def __init__(
        self,
        design: Design,
        keys: Sequence[Key] = (),
        sources: dict[str, Any] | None = None,
        depth: int = 0,
        model: str = "",
    ) -> None:
        self._design, self.depth, self.model = design, depth, model
        self._sources = sources or {name: TABLES[name].empty_table() for name in _tables(design)}
        kinds = [TABLES[design.table].field(name) for name in Key._fields]
        columns = {kind.name: pa.array([key[at] for key in keys], kind.type) for at, kind in enumerate(kinds)}
        self.keys = pa.table({ROW: pa.array(np.arange(len(keys))), **columns})

    @classmethod
    def stored(cls, store: Store, job: str, design: Design, trials: ModelTrials) -> "StoredRows":
        """Open the rows that a store has of these trials."""
        sources, filesystem = {}, store.backend.filesystem
        for table in _tables(design):
            listed = store.files(f"{table}/job={job}")
            files = [store.fragment(file) for file in listed if owners(file)[1] == trials.model]
            sources[table] = ds.FileSystemDataset(files, TABLES[table], ds.ParquetFileFormat(), filesystem)
        return cls(design, trials.keys, sources, trials.depth, trials.model)

    def _run(self, sql: str, table: str, parameters: Collection[Any] = ()) -> pa.Table:
        try:
            return run(sql, {"keys": self.keys, "source": self._sources[table]}, parameters)
        except Exception as error:  # Arrow's complaint about a file may come wrapped in any of DuckDB's classes.
            raise InputError(f"the job's rows in {quote(table)} can't be read: {first_line(error)[:240]}") from None

    def trials(self, columns: Collection[str], limit: int = WHOLE) -> pa.Table:
        """Return a row for each trial that is stored, in the order of `keys`, with these columns of `OF_A_TRIAL`.

        At a limit, only the trials that were graded there, as a run with that limit would have stored them.
        """
        table, candidates = self._design.table, list(self._design.candidates)
        ids = "token_ids" if limit == WHOLE else f"token_ids[:{limit}]"
        values = {name: _DERIVED.get(name, identifier(name)).format(ids=f"({ids})") for name in columns}
        source = "source"
        if limit != WHOLE:
            source = f"(SELECT *, list_filter(prefixes, lambda p: p.token_limit = {limit})[1] AS cut FROM source)"
            values |= {name: f"cut.{name}" for name in columns if name in _IN_A_PREFIX}
            values |= {name: ids for name in columns if name == "token_ids"}
        chosen = [f"any_value({value}) AS {identifier(name)}" for name, value in values.items()]
        chosen += [
            f"any_value({value}) FILTER (candidate = ${at}) AS {identifier(label_of(name, column, candidates))}"
            for at, name in enumerate(candidates, 1)
            for column, value in SCORES.items()
        ]
        within = {"generations": "0", "scores": "candidate", "readouts": "(position, layer)"}[table]
        found = self._run(
            f"SELECT {', '.join([_ROW, _KEY, *chosen])}, count(*) > count(DISTINCT {within}) AS _twice "
            f"FROM keys JOIN {source} USING ({_KEY}) {'' if limit == WHOLE else 'WHERE cut IS NOT NULL'} "
            f"GROUP BY {_ROW}, {_KEY} ORDER BY {_ROW}",
            table,
            candidates,
        )
        for row in found.filter(found["_twice"]).slice(0, 1).to_pylist():
            raise InputError(
                f"{quote(table)} holds item {quote(row['item'])} twice in {row['format']}.{row['condition']}, so "
                "no result can be trusted. Remove the file that was copied into the job's folder."
            )
        return found.drop_columns("_twice")

    @cached_property
    def best_ranks(self) -> pa.Table:
        """Each concept's best rank in each trial of `keys`."""
        concepts = list(self._design.concepts)
        best = [
            f"min(rank) FILTER (concept = ${at}) AS {identifier(label_of(name, 'best', concepts))}"
            for at, name in enumerate(concepts, 1)
        ]
        by_trial = f"SELECT {_KEY}, {', '.join(best)} FROM source GROUP BY ALL"
        return self._run(f"FROM keys LEFT JOIN ({by_trial}) USING ({_KEY}) ORDER BY {_ROW}", "ranks", concepts)

    def has_rows(self, table: str) -> pa.ChunkedArray:
        """Return, for each trial of `keys`, whether it has rows in this table."""
        present = f"SELECT DISTINCT {_KEY}, true AS present FROM source"
        sql = f"SELECT present IS NOT NULL FROM keys LEFT JOIN ({present}) USING ({_KEY}) ORDER BY {_ROW}"
        return self._run(sql, table)[0]

    def all_of(self, table: str) -> list[dict[str, Any]]:
        """Return the rows that these trials have in a side table, by position and layer. This loads them all."""
        return self._run(f"FROM source SEMI JOIN keys USING ({_KEY}) ORDER BY position, layer", table).to_pylist()

    def readable(self, tables: Collection[str]) -> dict[str, Any]:
        """Return these tables under the names by which a metric's subqueries read them."""
        return {f"_{table}": self._sources[table] for table in tables}


def _tables(design: Design) -> set[str]:
    return {design.table, *design.side_tables, *(["ranks"] if design.concepts else [])}


def subquery_tables(design: Design) -> list[str]:
    """Return the tables that a metric's subqueries may read: those that hold many rows of one trial."""
    return sorted(_tables(design) - {"generations"})
