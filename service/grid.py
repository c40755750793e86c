"""One text's readout, layer by position, and how it looks in a terminal and in a notebook."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table

from ..schemas.runtime.recordings import Reading
from .terminal import plain

_BY_RANK = ("#fde725", "#8fd744", "#5ec9a8", "#a9cfe5")
"""Backgrounds for rank 1, and for ranks up to 10, 100 and 1,000."""
_BY_WORD = ("#fbb4ae", "#b3cde3", "#ccebc5", "#decbe4", "#fed9a6", "#ffffcc", "#e5d8bd", "#fddaec")
_WIDEST = 18


@dataclass(frozen=True)
class Grid:
    """What a lens reads at each layer and position of one text. rich and notebooks show it as a table."""

    tokens: list[str]
    layers: list[int]
    top: dict[int, list[list[str]]]
    """`top[layer][position]` lists the top tokens."""
    ranks: dict[str, dict[int, list[int]]]
    """`ranks[word][layer][position]`, from 1."""
    warnings: list[str] = field(default_factory=list)

    def _cell(self, layer: int, position: int) -> tuple[str, str | None]:
        """Return a cell's text and colour: by the tracked words' best rank, else by a word that tops several layers."""
        word = next(iter(self.top[layer][position]), "")
        if self.ranks:
            ranks = [by_layer[layer][position] for by_layer in self.ranks.values()]
            decade = math.ceil(math.log10(min(ranks)))
            return f"{_visible(word)} {'/'.join(map(str, ranks))}", _BY_RANK[decade] if decade < len(_BY_RANK) else None
        held = sum(word in self.top[other][position][:1] for other in self.layers) > 1
        return _visible(word), _BY_WORD[zlib.crc32(word.encode()) % len(_BY_WORD)] if held else None

    @property
    def _legend(self) -> str:
        if not self.ranks:
            return "The top word at each layer and position. One that tops several layers is coloured."
        words = "/".join(self.ranks)
        return f"The top word, and the rank of {words}. Colours mark ranks 1, 10, 100 and 1,000 or better."

    def _pages(self, width: int) -> Iterator[list[int]]:
        """Yield runs of positions whose columns fit the width."""
        page, room = list[int](), width
        for position, token in enumerate(self.tokens):
            texts = [_visible(token), *(self._cell(layer, position)[0] for layer in self.layers)]
            column = max(map(cell_len, texts)) + 1
            if (room := room - column) < 0 and page:
                yield page
                page, room = [], width - column
            page.append(position)
        yield page

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for page in self._pages(options.max_width - len("layer ")):
            table = Table("layer", box=None, padding=(0, 1, 0, 0), pad_edge=False)
            for position in page:
                table.add_column(plain(_visible(self.tokens[position])), no_wrap=True)
            for layer in reversed(self.layers):
                cells = (self._cell(layer, position) for position in page)
                table.add_row(str(layer), *(plain(text, f"black on {fill}" if fill else "") for text, fill in cells))
            yield from (table, "")
        yield plain(self._legend, "dim")
        yield from (plain(f"Warning: {warning}", "yellow") for warning in self.warnings)

    def _repr_html_(self) -> str:
        rows = ["<th>layer</th>" + "".join(f"<th>{escape(_visible(token))}</th>" for token in self.tokens)]
        for layer in reversed(self.layers):
            row = f"<th>{layer}</th>"
            for position, words in enumerate(self.top[layer]):
                text, fill = self._cell(layer, position)
                style = f"color:#000;background:{fill}" if fill else ""
                row += f'<td style="{style}" title="{escape(", ".join(map(_visible, words)))}">{escape(text)}</td>'
            rows.append(row)
        notes = "".join(f"<p>{escape(note)}</p>" for note in (self._legend, *self.warnings))
        table = '<table class="tex2jax_ignore mathjax_ignore" style="white-space:nowrap">'  # A token may be a $.
        return f"{table}{''.join(f'<tr>{row}</tr>' for row in rows)}</table>{notes}"


def grid_fields(
    ids: Sequence[int],
    readings: Sequence[Reading],
    track: Sequence[str],
    texts: Sequence[str],
    phrases: Sequence[str] = (),
) -> tuple[list[str], list[int], dict[int, list[list[str]]], dict[str, dict[int, list[int]]]]:
    """Return a grid's `tokens`, `layers`, `top` and `ranks`, from what an engine read.

    `texts` are by token id. `phrases` are those of a template lens, which reads them in place of tokens.
    """
    layers = sorted({reading.layer for reading in readings})
    top: dict[int, list[list[str]]] = {layer: [] for layer in layers}
    ranks: dict[str, dict[int, list[int]]] = {word: {layer: [] for layer in layers} for word in track}
    for reading in readings:
        top[reading.layer] += ([(phrases or texts)[n] for n in row if n >= 0] for row in reading.top_ids.tolist())
        for n, word in enumerate(track):
            ranks[word][reading.layer] += reading.ranks[:, n].tolist()
    return [texts[token] for token in ids], layers, top, ranks


def _visible(token: str) -> str:
    text = token.strip(" ") or "␣" * len(token)
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)[:_WIDEST]
