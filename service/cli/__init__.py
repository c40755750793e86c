"""The `jsvc` commands. Each imports what is heavy only when it runs, so that the light ones start at once."""

import io
import sys
from typing import Any

import click

from ...schemas.errors import InputError, RunError
from .. import terminal
from . import analysis_commands, cluster_commands, job_commands, lens_commands, spec_commands


class _Commands(click.Group):
    """The `jsvc` command itself, which turns our errors into a short message and an exit status."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # As under `| head`, which click ends quietly.
            raise
        except (InputError, RunError, OSError) as error:
            click.echo(f"Error: {terminal.printable(str(error))}", err=True)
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


for _module in (spec_commands, job_commands, analysis_commands, cluster_commands, lens_commands):
    for _command in _module.COMMANDS:
        main.add_command(_command)
