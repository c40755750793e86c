"""Draw the README's picture: what `jsvc read` prints for one prompt, as an SVG file that needs no network."""

import io
from pathlib import Path

import click
from rich.console import Console
from rich.terminal_theme import DEFAULT_TERMINAL_THEME

from jsvc.service import read

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, UNSPOKEN_WORD = "In the country of Milan, people speak", "Italy"
LAYERS, COLUMNS = "17-28", 122
# rich's own template loads web fonts. This one has a white ground, so that it also reads on a dark page.
TEMPLATE = """\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}">
<style>
text {{ font-family: Menlo, Consolas, "DejaVu Sans Mono", "Liberation Mono", monospace; font-size: {char_height}px }}
{styles}
</style>
<defs>{lines}</defs>
<rect width="100%" height="100%" fill="#fff"/>
<g transform="translate(12, 26)">{backgrounds}{matrix}</g>
</svg>
"""


@click.command()
@click.argument("lens")
def main(lens: str) -> None:
    """Read the prompt through LENS, and write readout.svg beside this script."""
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    console.print(read(PROMPT, MODEL, lens, track=[UNSPOKEN_WORD], layers=LAYERS))
    picture = console.export_svg(theme=DEFAULT_TERMINAL_THEME, code_format=TEMPLATE, unique_id="r")
    Path(__file__).with_name("readout.svg").write_text(picture)


if __name__ == "__main__":
    main()
