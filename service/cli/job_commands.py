"""The commands that run, watch and manage jobs: `jsvc submit`, `calibrate`, `list`, `status` and the like."""

import json
import shlex
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from ...schemas.errors import InputError
from .. import terminal
from .common_options import job_argument, limit_option, set_option, shared_options, spec_argument, trust_option


@click.command()
@spec_argument
@set_option
@limit_option
@trust_option
@click.option("--dry-run", is_flag=True, help="Show the placement, the memory and the trials, and run nothing.")
@click.option("--pilot", metavar="N", type=click.IntRange(1), help="Estimate the time from N items, and store nothing.")
@click.option("--no-wait", is_flag=True, help="With an address: return once the job has started.")
@shared_options
def submit(
    spec: str, dry_run: bool, pilot: int | None, no_wait: bool, store: str | None, as_json: bool, **options: Any
) -> None:
    """Run a spec, or what is left of it."""
    from .. import api
    from . import summary

    command_line = partial(_command_line, store, options["address"])
    if dry_run:
        (terminal.show_json if as_json else summary.show_dry_run)(api.dry_run(spec, store, **options))
    elif pilot:
        (terminal.show_json if as_json else summary.show_pilot)(api.pilot(spec, store, items=pilot, **options))
    elif no_wait:
        (record,) = api.submit(spec, store, wait=False, **options)
        if as_json:
            terminal.show_json([summary.record_json(record)])
        else:
            terminal.show(f"{record.job}: started, {record.trials_done}/{record.trials} trials stored")
            terminal.say(f"Follow it with:\n  {command_line('logs', '-f', record.job)}")
    elif as_json:
        ended: dict[str, Any] = {}
        try:
            api.submit(spec, store, on_done=lambda record: ended.update({record.job: record}), **options)
        finally:  # A job that has set items aside has results too.
            if ended:
                terminal.show_json([summary.record_json(record) for record in ended.values()])
    elif (records := api.submit(spec, store, on_done=summary.show_record, **options))[-1].cells:
        address = f" --address {shlex.quote(options['address'])}" if options["address"] is not None else ""
        query = summary.example_query(terminal.program(), records[-1], store)
        terminal.say(f"Try:\n  {query}{address}\n  {command_line('report', records[-1].job)}")


@click.command()
@spec_argument
@set_option
@limit_option
@trust_option
@click.option("--search-only", is_flag=True, help="End after the search, and leave the held-out items unused.")
@shared_options
def calibrate(spec: str, search_only: bool, store: str | None, as_json: bool, **options: Any) -> None:
    """Choose a setting on some items, and test it on the rest."""
    from .. import api
    from . import summary

    show = None if as_json else summary.show_calibrated
    result = api.calibrate(spec, store, confirm=not search_only, on_done=show, **options)
    jobs = {"search": result.search, "confirmation": result.confirmation}
    if as_json:
        records = {name: record and summary.record_json(record) for name, record in jobs.items()}
        terminal.show_json({"chosen": result.chosen, "confirmed": result.confirmed} | records)
    else:
        names = [record.job for record in jobs.values() if record]
        terminal.say(f"Try:\n  {_command_line(store, options['address'], 'report', *names)}")


def _command_line(store: str | None, address: str | None, *words: str) -> str:
    given = {"--store": store, "--address": address}
    flags = [word for flag, value in given.items() if value is not None for word in (flag, value)]
    return shlex.join([terminal.program(), *words, *flags])


@click.command("list")
@shared_options
def list_jobs(store: str | None, address: str | None, as_json: bool) -> None:
    """List the store's jobs."""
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
@shared_options
def status(job: str, store: str | None, address: str | None, as_json: bool) -> None:
    """Show a job's state and results."""
    from ..operations import watching
    from . import summary

    summary.show_record(watching.status(job, store, address=address), as_json)


@click.command()
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@shared_options
def logs(job: str, follow: bool, store: str | None, address: str | None, as_json: bool) -> None:
    """Show what a job's drivers have said. As JSON, each line is one object."""
    from ..operations import watching

    for line in watching.logs(job, store, follow=follow, address=address):
        click.echo(json.dumps({"line": line}) if as_json else terminal.printable(line))


@click.command()
@job_argument
@shared_options
def stop(job: str, store: str | None, address: str | None, as_json: bool) -> None:
    """Stop a job, and keep what it has committed."""
    from ..operations import watching

    stopped = watching.stop(job, store, address=address)
    terminal.say(f"{job}: stopped. Submit its spec again to resume." if stopped else f"{job} is not running.")
    if as_json:
        terminal.show_json({"job": job, "stopped": stopped})


@click.command()
@job_argument
@click.option("-y", "--yes", is_flag=True, help="Don't ask. Only a terminal is asked.")
@shared_options
def delete(job: str, yes: bool, store: str | None, address: str | None, as_json: bool) -> None:
    """Remove a job and all its results."""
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
@shared_options
def query(sql: str, form: str, output: Path | None, store: str | None, address: str | None, as_json: bool) -> None:
    """Run one read-only SQL statement, or list the tables."""
    from ..operations import watching
    from . import exporting

    if output:
        exporting.check(output, store)
    table = watching.query(sql, store, address=address)
    if output:
        exporting.write(table, output)
        terminal.show_path(output, as_json, rows=len(table))
        return
    names, rows = table.column_names, exporting.rows_of(table)
    if as_json or form == "json":
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"two columns are named {repeated[0]!r}, and JSON would lose one. Rename it with AS.")
        terminal.show_json([dict(zip(names, row, strict=True)) for row in rows])
    else:
        (terminal.show_csv if form == "csv" else terminal.show_table)(names, rows)


COMMANDS = [submit, calibrate, list_jobs, status, logs, stop, delete, query]
