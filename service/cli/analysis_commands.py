"""`jsvc report`, `regrade` and `register`. None starts Ray."""

import click

from .common_options import address_option, job_argument, job_names, json_option, spec_argument, store_option


@click.command("report")
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True, shell_complete=job_names)
@click.option("-o", "--output", type=click.Path(), help="[default: in the first job's folder of the store]")
@store_option
@address_option
@json_option
def report_command(
    jobs: tuple[str, ...], output: str | None, store: str | None, address: str | None, as_json: bool
) -> None:
    """Write one HTML file of results and figures, and print its path."""
    from .. import terminal
    from ..operations import reporting

    path = reporting.report(jobs, store, output=output, address=address)
    if as_json:
        terminal.show_json({"path": path})
    else:
        click.echo(path)


@click.command("regrade")
@job_argument
@click.option("--spec", metavar="FILE", help="Take the job's grade and gold answers from this spec.")
@store_option
@json_option
def regrade_command(job: str, spec: str | None, store: str | None, as_json: bool) -> None:
    """Grade a job's stored text again, without a model."""
    from .. import api, terminal
    from . import summary

    result = api.regrade(job, store, spec)
    terminal.say(f"{job}: graded {result.trials:,} trials again, and {result.changed:,} changed.")
    if as_json:
        terminal.show_json(summary.record_json(result.record))
    else:
        summary.show_record(result.record)


@click.command("register")
@spec_argument
@click.option("--amend", is_flag=True, help="Record a changed design beside the one first registered.")
@store_option
@json_option
def register_command(spec: str, amend: bool, store: str | None, as_json: bool) -> None:
    """Freeze a spec's design and decision rules before the run."""
    from ...analysis.result_text import describe_registration, describe_tests
    from .. import api, terminal

    results = api.register(spec, store, amend=amend)
    if as_json:
        terminal.show_json([each | {"registration": each["registration"].model_dump(mode="json")} for each in results])
        return
    for each in results:
        news = f"wrote {each['file']}. Commit it." if each["written"] else f"{each['file']} has this design already."
        terminal.show(f"{each['job']}: {news}", "bold")
        for line in describe_registration(each["registration"]):
            terminal.show(line)
        if each["tests"]:
            terminal.show(describe_tests(each["tests"], each["registration"].tests))
        for warning in each["warnings"]:
            terminal.show(f"Warning: {warning}", "yellow")


COMMANDS = [report_command, regrade_command, register_command]
