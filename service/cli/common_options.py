"""The options and arguments that many commands share."""

from contextlib import suppress
from typing import Any

import click

from ...schemas.errors import InputError, about, quote


def _parse_changes(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    """Return the values of all --set options, by field."""
    from ...schemas.loading.documents import parse_value

    changes: dict[str, Any] = {}
    for change in given:
        field, equals, value = change.partition("=")
        if not equals:
            raise InputError(f"--set: {quote(change)} has no value. Write FIELD=VALUE, such as model.dtype=float32.")
        changes.pop(field, None)  # They apply in the order given.
        with about(f"--set {field}"):
            changes[field] = parse_value(value, field)
    return changes


def job_names(context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    """Return the store's job names that begin with `start`, for the shell to complete."""
    from ...storage.store import Store

    with suppress(InputError):
        return [record.job for record in Store(context.params.get("store")).records() if record.job.startswith(start)]
    return []


job_argument = click.argument("job", shell_complete=job_names)
spec_argument = click.argument("spec", type=click.Path(readable=False))
store_option = click.option(
    "--store", metavar="PATH", help="A folder, or s3://bucket/prefix.  [default: $JSVC_STORE, else ./results]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
address_option = click.option(
    "--address",
    metavar="URL",
    help="A standing cluster. The store is then as its head sees it.  [default: $JSVC_ADDRESS]",
)
set_option = click.option(
    "--set",
    "changes",
    metavar="[JOB:]FIELD=VALUE",
    multiple=True,
    callback=_parse_changes,
    help="Change a field, such as model.dtype=float32. The value is YAML. Repeatable.",
)
trust_option = click.option(
    "--trust-code", is_flag=True, help="Import the Python functions that it names, which could do anything."
)
limit_option = click.option("--limit", metavar="N", type=int, help="Take only the first N items of each job.")


def shared_options(command: Any) -> Any:
    """Give a command --store, --address and --json."""
    return store_option(address_option(json_option(command)))
