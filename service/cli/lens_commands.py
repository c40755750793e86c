"""The commands that look through a lens or at one: `jsvc read`, and `jsvc lens list`, `info` and `convert`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich.console import Console

from ...lens.files.model_names import NAMES_NO_MODEL, compare_models
from ...schemas.errors import InputError, RunError, about, quote
from .. import terminal
from .common_options import json_option, store_option

if TYPE_CHECKING:
    from ...lens.files.lens_file import LensFile

_LAYOUTS = {".safetensors": "jsvc", ".pt": "reference"}

_model_option = click.option(
    "--model", metavar="ID", help="Whose lens, for published:METHOD, or for job:NAME where it has several."
)


@click.command()
@click.argument("text")
@click.option("--model", required=True, metavar="ID", help="A Hub id or a folder.")
@click.option("--lens", required=True, metavar="SOURCE", help="A file, hf://…, published:j|r|jpp, job:NAME or logit.")
@click.option("--track", multiple=True, metavar="WORD", help="Show this word's rank too. Repeatable.")
@click.option("--layers", default="all", show_default=True, help="Such as 19-28, 54%-79% or medium.")
@click.option("--chat", is_flag=True, help="Put the text in the model's chat template.")
@click.option("--top", default=5, show_default=True, help="Words for each cell, in JSON.")
@click.option("--vocabulary", type=click.Choice(["words", "all"]), default="words", show_default=True)
@store_option
@json_option
def read(text: str, model: str, lens: str, layers: str, as_json: bool, **options: Any) -> None:
    """Show what the lens reads at each layer and position of a text."""
    from ...schemas.loading.documents import parse_value
    from .. import api

    grid = api.read(text, model, lens, layers=parse_value(layers), **options)
    if as_json:
        terminal.show_json(asdict(grid))
    else:
        Console().print(grid)


@click.group()
def lens() -> None:
    """List published lenses, look inside a lens file, or convert one."""


@lens.command("list")
@click.argument("model", required=False)
@json_option
def list_lenses(model: str | None, as_json: bool) -> None:
    """List the published lenses: all, or those that MODEL or a part of its id finds."""
    from ...lens.files.published import PUBLISHED, lenses_for

    found = lenses_for(model or "") or [row for row in PUBLISHED if (model or "").lower() in row.model.lower()]
    if as_json:
        terminal.show_json([asdict(row) | {"opened": False} for row in found])
    elif found:
        rows = [[row.model, row.method, row.prompts or "", row.target or "", row.by, row.source] for row in found]
        terminal.show_table(["fitted on", "method", "prompts", "target", "by", "source"], rows)
        terminal.say("The paths come from their makers' and users' code. None has been opened with jsvc.")
    else:
        terminal.say(f"No published lens is known for {quote(model)}. Fit one with `kind: fit`.")


@lens.command()
@click.argument("source")
@_model_option
@store_option
@json_option
def info(source: str, model: str | None, store: str | None, as_json: bool) -> None:
    """Check a lens, and show what it holds.

    SOURCE is a file, hf://owner/repo/path[@revision], published:j|r|jpp or job:NAME.
    """
    from ...schemas.fields.layers import describe_layers

    file = _open(source, model, store)
    layers, warnings = sorted(file.matrices), _warnings(file)
    with about(repr(source)):
        norms = [float(file.matrix(layer).double().norm()) for layer in layers]
    recipe = (
        ("n_prompts", "ridge", "max_tokens") if file.phrases else ("n_prompts", "target", "max_tokens", "skip_first")
    )
    facts: dict[str, Any] = {
        "layout": file.layout,
        "model": file.model,
        "method": file.method,
        "layers": layers,
        "width": file.width,
        **({"phrases": len(file.phrases)} if file.phrases else {}),
        "dtype": str(file.matrices[layers[0]].dtype).removeprefix("torch."),
        **{key: file.recipe.get(key) for key in recipe},
    }
    if as_json:
        terminal.show_json({"source": source, **facts, "norms": norms, "recipe": file.recipe, "warnings": warnings})
        return
    facts |= {"layers": describe_layers(layers), "norms": f"{min(norms):.3g} to {max(norms):.3g}"}
    for name, value in facts.items():
        terminal.show(f"{name:<11} {'not recorded' if value is None else value}")
    for warning in warnings:
        terminal.show(f"Warning: {warning}", "yellow")


@lens.command()
@click.argument("source")
@click.argument("output", type=click.Path(path_type=Path))
@_model_option
@click.option("--fitted-on", metavar="ID", help="Record the model, in a file that names none or several.")
@click.option("--force", is_flag=True, help="Replace OUTPUT if it is a lens already.")
@store_option
@json_option
def convert(
    source: str, output: Path, model: str | None, fitted_on: str | None, force: bool, store: str | None, as_json: bool
) -> None:
    """Write a lens in our layout (OUTPUT.safetensors) or the reference's (OUTPUT.pt), which other tools read."""
    if output.suffix not in _LAYOUTS:
        raise InputError(f"{str(output)!r} must end in .safetensors, for our layout, or .pt, for the reference's.")
    from ...jobs.resources.lens_sources import check_output
    from ...lens.files.lens_file import write_lens
    from ...storage.atomic import atomically

    check_output(output)
    if output.exists() and not force:
        raise InputError(f"{str(output)!r} exists. Name another file, or replace it with --force.")
    file = _open(source, model, store)
    if fitted_on and file.model and all(compare_models(fitted_on, name) != "same" for name in file.models):
        named = " or ".join(map(quote, file.models))
        remedy = "Give --fitted-on one of those." if file.other_models else "Drop --fitted-on."
        raise InputError(f"{source!r} says that it was fitted on {named}. {remedy}")
    if file.other_models and not fitted_on:
        raise InputError(f"{source!r} names more than one model: {quote(file.models)}. Choose with --fitted-on.")
    file = replace(file, model=fitted_on or file.model, other_models=())
    try:
        with about(repr(source)), atomically(output) as scratch:
            write_lens(scratch, file, _LAYOUTS[output.suffix])
    except OSError as error:
        raise RunError(f"{error}.") from None
    for warning in _warnings(file):
        terminal.say(f"Warning: {warning}")
    terminal.show_path(output, as_json, layout=_LAYOUTS[output.suffix])


def _warnings(file: "LensFile") -> list[str]:
    return file.warnings if file.model or file.phrases else [*file.warnings, f"The lens {NAMES_NO_MODEL}"]


def _open(source: str, model: str | None, store: str | None) -> "LensFile":
    """Open the lens that a SOURCE argument names."""
    from ...jobs.resources.lens_sources import fetch, open_lens
    from ...jobs.resources.stored_sums import finished_matrices
    from ...lens.files.published import choose
    from ...storage.store import Store

    if source.startswith("job:"):
        return open_lens(source, finished_matrices(Store(store), source.removeprefix("job:"), "fit", model))
    if source.startswith("published:"):
        if not model:
            raise InputError(f"{quote(source)} needs --model. `jsvc lens list` has the models.")
        source = choose(model, source.removeprefix("published:")).source
    return open_lens(source, fetch(source))


COMMANDS = [read, lens]
