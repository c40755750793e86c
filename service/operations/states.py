"""Takes hidden states and directions out of a store: a job's activations as an array, and a probe's as a file."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from ...schemas.errors import InputError, RunError, quote, suggest
from ...schemas.runtime.trials import Key
from ...storage import sql
from ...storage.atomic import atomically
from ...storage.store import Store, StorePath

if TYPE_CHECKING:
    import numpy as np

_INDEX = ("model", *Key._fields, "position", "layer", "token")


class StoredActivations(NamedTuple):
    """Some of a job's stored states, and what each is of."""

    states: "np.typing.NDArray[np.float32]"
    """[rows, d]."""
    rows: pa.Table
    """For each state: the model, its trial's key, `position`, `layer` and `token`."""


def load_activations(job: str, store: StorePath = None, **chosen: Any) -> StoredActivations:
    """Return a job's `activations` as one array, with a table that says what each row is.

    A keyword chooses by a column of that table, with one value or a list: `layer=20, condition="clean"`. Rows are in
    the order of those columns, and items that are numbers in their own. Dropped items are left out.
    """
    for name in chosen.keys() - {*_INDEX}:
        raise InputError(f"activations have no column {quote(name)}. {suggest(name, _INDEX)}")
    wanted = {name: [*map(str, _listed(given))] for name, given in chosen.items()}
    conditions = "".join(f" AND {name}::TEXT IN (SELECT unnest(${name}))" for name in wanted)
    order = ", ".join(_INDEX).replace("item", "TRY_CAST(item AS HUGEINT), item")
    rows = f"activations NATURAL SEMI JOIN trials WHERE true{conditions}"
    query = f"SELECT {', '.join(_INDEX)}, state FROM {rows} ORDER BY {order}"
    with sql.connect(opened := Store(store), [job]) as connection:
        connection.execute("SET arrow_large_buffer_size = true")
        table: Any = connection.sql(query, params=wanted).to_arrow_table()
    if not len(table):
        lack = f"with {quote(chosen)}" if chosen else "at all. Add 'activations' to its spec, and submit that"
        raise InputError(f"job {quote(job)} has no activations {lack}.")
    for name, values in wanted.items():
        if lacking := set(values) - set(map(str, table[name].unique().to_pylist())):
            raise InputError(
                f"none of the chosen activations of job {quote(job)} has the {name} {quote(min(lacking))}."
            )
    if (state := opened.record(job).state) != "done":
        opened.warn(f"job {quote(job)} is {state}, so these may not be all its activations.")
    if len(models := table["model"].unique()) > 1:
        raise InputError(f"job {quote(job)} has states of {quote(models.to_pylist())}. Choose one with model=.")
    numbers = table["state"].combine_chunks().flatten().to_numpy(zero_copy_only=False, writable=True)
    return StoredActivations(numbers.reshape(len(table), -1), table.drop_columns("state"))


def _listed(given: Any) -> Iterable[Any]:
    given = given.tolist() if hasattr(given, "tolist") else given
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else given


def export_probe(
    job: str, output: str | Path, store: StorePath = None, *, model: str | None = None, force: bool = False
) -> Path:
    """Write a finished probe's unit direction at each layer, in the kind of file that `output` ends in."""
    from ...jobs.resources.stored_sums import finished_matrices
    from ...lens.files.lens_file import read_matrices
    from ...lens.files.vector_file import SUFFIXES, write_vectors

    output = Path(output).absolute()
    if output.suffix not in SUFFIXES:
        raise InputError(f"{str(output)!r} must end in one of {', '.join(SUFFIXES)}.")
    if output.exists() and not force:
        raise InputError(f"{str(output)!r} exists. Name another file, or replace it with --force.")
    tensors, metadata = read_matrices(finished_matrices(Store(store), job, "probe", model), "u")
    vectors = {layer: vector.numpy() for layer, vector in tensors.items() if layer or output.suffix != ".gguf"}
    if not vectors:
        raise InputError("a GGUF control vector has no layer 0, which is all that this probe has.")
    facts = {"model": metadata["model"], "from": metadata["recipe"]["from"], "to": metadata["recipe"]["to"]}
    try:
        with atomically(output) as scratch:
            write_vectors(scratch, output.suffix, vectors, facts)
    except OSError as error:
        raise RunError(f"{error}.") from None
    return output
