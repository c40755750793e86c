"""The `jsvc` commands. Each imports what it needs when it runs, so that the light ones start at once."""

import io
import shlex
import sys
from typing import Any

import click

from ...schemas.errors import InputError, RunError
from . import analysis_commands, cluster_commands, job_commands, lens_commands, read_command, spec_commands
from .common_options import address_option, json_option, limit_option, set_option, spec_argument, store_option


class _Commands(click.Group):
    """Turns our errors into a short message and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # As under `| head`, which click ends quietly.
            raise
        except (InputError, RunError, OSError) as error:
            from ..terminal import printable

            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(2 if isinstance(error, InputError) else 1)
        except KeyboardInterrupt as interruption:
            resumes = f" {str(interruption) or 'What was committed is kept, and the same command resumes.'}"
            click.echo("\nInterrupted." + (resumes if ctx.invoked_subcommand == "submit" else ""), err=True)
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jsvc")
def main() -> None:
    """Controlled, resumable J-space experiments on open language models.

    Exit status: 0 done, 1 failed, 2 bad spec, input or usage, 130 interrupted.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Models write all scripts, whatever the locale.


for _module in (spec_commands, job_commands, analysis_commands, cluster_commands):
    for _command in _module.COMMANDS:
        main.add_command(_command)
main.add_command(read_command.read)
main.add_command(lens_commands.lens)


@main.command()
@spec_argument
@set_option
@limit_option
@click.option("--dry-run", is_flag=True, help="Show the placement, the memory and the trials, and run nothing.")
@click.option("--pilot", metavar="N", type=click.IntRange(1), help="Estimate the time from N items, and store nothing.")
@click.option("--no-wait", is_flag=True, help="With an address: return once the job has started.")
@store_option
@address_option
@json_option
def submit(
    spec: str, dry_run: bool, pilot: int | None, no_wait: bool, store: str | None, as_json: bool, **options: Any
) -> None:
    """Run a spec, or what is left of it."""
    from .. import api, terminal
    from . import summary

    def again(*words: str) -> str:
        given = {"--store": store, "--address": options["address"]}
        flags = [each for pair in given.items() if pair[1] is not None for each in pair]
        return shlex.join([terminal.program(), *words, *flags])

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
            terminal.say(f"Follow it with:\n  {again('logs', '-f', record.job)}")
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
        terminal.say(f"Try:\n  {query}{address}\n  {again('report', records[-1].job)}")


@main.command()
@spec_argument
@set_option
@limit_option
@store_option
@json_option
def validate(spec: str, store: str | None, as_json: bool, **options: Any) -> None:
    """Check a spec and its items, and show a prompt."""
    from .. import api, terminal
    from . import summary

    plans = api.validate(spec, store, **options)
    if as_json:
        terminal.show_json(plans)
        return
    for plan in plans:
        summary.show_plan(plan)
