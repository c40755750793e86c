"""`jsvc read`."""

from dataclasses import asdict
from typing import Any

import click

from .common_options import json_option, store_option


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
    from rich.console import Console

    from ...schemas.loading.documents import parse_value
    from .. import api, terminal

    grid = api.read(text, model, lens, layers=parse_value(layers), **options)
    if as_json:
        terminal.show_json(asdict(grid))
    else:
        Console().print(grid)
