"""The commands about results: `jsvc report`, `regrade`, `register` and `probe export`. None starts Ray."""

import click

from .. import terminal
from .common_options import (
    job_argument,
    job_names,
    json_option,
    shared_options,
    spec_argument,
    store_option,
    trust_option,
)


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
@trust_option
@store_option
@json_option
def regrade_command(job: str, spec: str | None, trust_code: bool, store: str | None, as_json: bool) -> None:
    """Grade a job's stored text again, without a model."""
    from .. import api
    from . import summary

    result = api.regrade(job, store, spec, trust_code=trust_code)
    terminal.say(f"{job}: graded {result.trials:,} trials again, and {result.changed:,} changed.")
    summary.show_record(result.record, as_json)


@click.command("register")
@spec_argument
@click.option("--amend", is_flag=True, help="Record a changed design beside the one first registered.")
@trust_option
@store_option
@json_option
def register_command(spec: str, amend: bool, trust_code: bool, store: str | None, as_json: bool) -> None:
    """Freeze a spec's design and decision rules before the run."""
    from ...analysis.result_text import describe_registration, describe_tests
    from .. import api

    jobs = api.register(spec, store, amend=amend, trust_code=trust_code)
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


@click.group()
def probe() -> None:
    """Take a probe's directions to another tool."""


@probe.command()
@job_argument
@click.argument("output", type=click.Path())
@click.option("--model", metavar="LABEL", help="Whose directions, in a job that has several models.")
@click.option("--force", is_flag=True, help="Replace OUTPUT if it exists.")
@store_option
@json_option
def export(job: str, output: str, model: str | None, force: bool, store: str | None, as_json: bool) -> None:
    """Write a probe's unit directions, one for each layer, as .safetensors, .npz, .pt or .gguf."""
    from ..operations import states

    terminal.show_path(states.export_probe(job, output, store, model=model, force=force), as_json)


COMMANDS = [report_command, regrade_command, register_command, probe]
