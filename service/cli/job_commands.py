"""The commands that watch and manage jobs."""

import json
import sys
from pathlib import Path

import click

from ...schemas.errors import InputError
from .common_options import address_option, job_argument, json_option, store_option


@click.command("list")
@store_option
@address_option
@json_option
def list_jobs(store: str | None, address: str | None, as_json: bool) -> None:
    """List the store's jobs."""
    from .. import terminal
    from ..operations import watching
    from . import summary

    records = watching.list_jobs(store, address=address)
    if as_json:
        terminal.show_json([summary.record_json(record) for record in records])
    elif records:
        summary.show_records(records)
    else:
        from ..remote import head_calls

        terminal.say(f"There are no jobs in {head_calls.store_on_head(store)}.")


@click.command()
@job_argument
@store_option
@address_option
@json_option
def status(job: str, store: str | None, address: str | None, as_json: bool) -> None:
    """Show a job's state and results."""
    from .. import terminal
    from ..operations import watching
    from . import summary

    record = watching.status(job, store, address=address)
    if as_json:
        terminal.show_json(summary.record_json(record))
    else:
        summary.show_record(record)


@click.command()
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@store_option
@address_option
@json_option
def logs(job: str, follow: bool, store: str | None, address: str | None, as_json: bool) -> None:
    """Show what a job's drivers have said. As JSON, each line is one object."""
    from .. import terminal
    from ..operations import watching

    for line in watching.logs(job, store, follow=follow, address=address):
        click.echo(json.dumps({"line": line}) if as_json else terminal.printable(line))


@click.command()
@job_argument
@store_option
@address_option
@json_option
def stop(job: str, store: str | None, address: str | None, as_json: bool) -> None:
    """Stop a job, and keep what it has committed."""
    from .. import terminal
    from ..operations import watching

    stopped = watching.stop(job, store, address=address)
    terminal.say(f"{job}: stopped. Submit its spec again to resume." if stopped else f"{job} is not running.")
    if as_json:
        terminal.show_json({"job": job, "stopped": stopped})


@click.command()
@job_argument
@click.option("-y", "--yes", is_flag=True, help="Don't ask. Only a terminal is asked.")
@store_option
@address_option
@json_option
def delete(job: str, yes: bool, store: str | None, address: str | None, as_json: bool) -> None:
    """Remove a job and all its results."""
    from .. import terminal
    from ..operations import watching

    if sys.stdin.isatty() and not yes:
        record = watching.status(job, store, address=address)
        click.confirm(f"Delete {record.job} and its {record.trials_done} trials?", abort=True, err=True)
    watching.delete(job, store, address=address)
    terminal.say(f"{job}: deleted.")
    if as_json:
        terminal.show_json({"job": job, "deleted": True})


_LIST_TABLES = """
    SELECT table_name AS "table", string_agg(column_name, ', ' ORDER BY column_index) AS columns
    FROM duckdb_columns() WHERE NOT internal AND table_name[1] != '_' GROUP BY ALL
    UNION ALL SELECT function_name || '(' || array_to_string(parameters, ', ') || ')', '(a table macro)'
    FROM duckdb_functions() WHERE function_type = 'table_macro' AND NOT internal AND function_name[1] != '_'
    ORDER BY ALL
"""


@click.command()
@click.argument("sql", default=_LIST_TABLES)
@click.option("--format", "form", type=click.Choice(["table", "json", "csv"]), default="table", show_default=True)
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Write a .csv or a .parquet file instead.")
@store_option
@address_option
@json_option
def query(sql: str, form: str, output: Path | None, store: str | None, address: str | None, as_json: bool) -> None:
    """Run one read-only SQL statement, or list the tables."""
    from .. import terminal
    from ..operations import watching
    from . import exporting

    if output:
        exporting.check(output, store)
    table = watching.query(sql, store, address=address)
    if output:
        exporting.write(table, output)
        (terminal.show_json if as_json else click.echo)({"path": output, "rows": len(table)} if as_json else output)
        return
    names, rows = table.column_names, exporting.rows_of(table)
    if as_json or form == "json":
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"two columns are named {repeated[0]!r}, and JSON would lose one. Rename it with AS.")
        terminal.show_json([dict(zip(names, row, strict=True)) for row in rows])
    else:
        (terminal.show_csv if form == "csv" else terminal.show_table)(names, rows)


COMMANDS = [list_jobs, status, logs, stop, delete, query]
