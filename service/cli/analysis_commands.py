"""The commands about results and their analysis: `jsvc report`, `regrade` and `register`. None starts Ray."""

import click

from .. import terminal
from .common_options import job_argument, job_names, json_option, shared_options, spec_argument, store_option


@click.command("report")
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True, shell_complete=job_names)
@click.option("-o", "--output", type=click.Path(), help="[default: in the first job's folder of the store]")
@shared_options
def report_command(
    jobs: tuple[str, ...], output: str | None, store: str | None, address: str | None, as_json: bool
) -> None:
    """Write one HTML file of results and figures, and print its path."""
    from ..operations import reporting

    terminal.show_path(reporting.report(jobs, store, output=output, address=address), as_json)


@click.command("regrade")
@job_argument
@click.option("--spec", metavar="FILE", help="Take the job's grade and gold answers from this spec.")
@store_option
@json_option
def regrade_command(job: str, spec: str | None, store: str | None, as_json: bool) -> None:
    """Grade a job's stored text again, without a model."""
    from .. import api
    from . import summary

    result = api.regrade(job, store, spec)
    terminal.say(f"{job}: graded {result.trials:,} trials again, and {result.changed:,} changed.")
    summary.show_record(result.record, as_json)


@click.command("register")
@spec_argument
@click.option("--amend", is_flag=True, help="Record a changed design beside the one first registered.")
@store_option
@json_option
def register_command(spec: str, amend: bool, store: str | None, as_json: bool) -> None:
    """Freeze a spec's design and decision rules before the run."""
    from ...analysis.result_text import describe_registration, describe_tests
    from .. import api

    jobs = api.register(spec, store, amend=amend)
    if as_json:
        terminal.show_json([job | {"registration": job["registration"].model_dump(mode="json")} for job in jobs])
        return
    for job in jobs:
        outcome = f"wrote {job['file']}. Commit it." if job["written"] else f"{job['file']} has this design already."
        terminal.show(f"{job['job']}: {outcome}", "bold")
        for line in describe_registration(job["registration"]):
            terminal.show(line)
        if job["tests"]:
            terminal.show(describe_tests(job["tests"], job["registration"].tests))
        for warning in job["warnings"]:
            terminal.show(f"Warning: {warning}", "yellow")


COMMANDS = [report_command, regrade_command, register_command]
