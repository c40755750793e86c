"""The commands that help to write a spec: `jsvc init`, `validate`, `schema` and `completion`."""

import shutil
from importlib.resources import files
from pathlib import Path
from typing import Any

import click
from click.shell_completion import shell_complete

from ...schemas.errors import InputError, quote, suggest
from .. import terminal
from .common_options import json_option, limit_option, set_option, spec_argument, store_option, trust_option


def _examples() -> dict[str, list[Path]]:
    """Return the files of each bundled example, by the example's name."""
    examples = {}
    for entry in sorted(Path(str(files("jsvc.examples"))).glob("[!_.]*")):
        paths = sorted(entry.iterdir()) if entry.is_dir() else [entry]
        examples[entry.stem] = [path for path in paths if path.suffix in (".yaml", ".csv", ".py", ".ipynb")]
    return {name: paths for name, paths in examples.items() if paths}


def _example_names(_context: click.Context, _parameter: click.Parameter, start: str) -> list[str]:
    return [name for name in _examples() if name.startswith(start)]


@click.command()
@click.argument("example", default="starter", shell_complete=_example_names)
@click.option("--list", "listing", is_flag=True, help="List the examples, and write nothing.")
@json_option
def init(example: str, listing: bool, as_json: bool) -> None:
    """Write a commented starter spec here, or a copy of an example."""

    examples = _examples()
    if listing:
        names = {name: [path.name for path in paths] for name, paths in examples.items()}
        if as_json:
            terminal.show_json(names)
        else:
            terminal.show_table(["example", "files"], [(name, ", ".join(listed)) for name, listed in names.items()])
        return
    if example not in examples:
        raise InputError(f"there is no example {quote(example)}. {suggest(example, examples)}")
    # Items that are here already are the user's own, which is what the starter is for.
    wanted = [path for path in examples[example] if path.suffix != ".csv" or not Path(path.name).exists()]
    if taken := [path.name for path in wanted if Path(path.name).exists()]:
        raise InputError(f"{quote(taken[0])} exists, and nothing was written. Move it, or use another folder.")
    written = [shutil.copyfile(path, path.name) for path in wanted]
    if as_json:
        terminal.show_json(written)
        return
    click.echo("\n".join(written))
    if len(specs := [name for name in written if name.endswith(".yaml")]) == 1:
        trust = " --trust-code" * any(name.endswith(".py") for name in written)
        verb = "calibrate" if "\ncalibrate:" in Path(specs[0]).read_text(encoding="utf-8") else "submit"
        terminal.say(f"Read it, and then run:  {terminal.program()} {verb} {specs[0]}{trust}")


@click.command()
@spec_argument
@set_option
@limit_option
@trust_option
@store_option
@json_option
def validate(spec: str, store: str | None, as_json: bool, **options: Any) -> None:
    """Check a spec and its items, and show a prompt."""
    from .. import api
    from . import summary

    plans = api.validate(spec, store, **options)
    if as_json:
        terminal.show_json(plans)
        return
    for plan in plans:
        summary.show_plan(plan)


@click.command()
@click.option("--markdown", is_flag=True, help="Print the reference for readers instead.")
@json_option
def schema(markdown: bool, as_json: bool) -> None:
    """Print the spec's JSON Schema, for editors."""
    from ...schemas.loading import spec_reference

    if markdown and not as_json:
        click.echo(spec_reference.markdown(), nl=False)
    else:
        terminal.show_json(spec_reference.json_schema())


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands and job names.

    In your shell's start-up file:  eval "$(jsvc completion bash)"
    """
    shell_complete(click.get_current_context().find_root().command, {}, "jsvc", "_JSVC_COMPLETE", f"{shell}_source")


COMMANDS = [init, validate, schema, completion]
