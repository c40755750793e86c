r"""The grammar of templates: which of their braces name a field, and which are text.

`{field}` and `{field.key[0]}` name one, a matched `{{…}}` gives one pair of braces, and any other brace is itself.
So `\boxed{}` and `\boxed{` need no escaping.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any

from .field_paths import split_path

# A field's name starts with a letter, so that `\frac{1}{2}` is text.
_NAME = r"[^\W\d][\w-]*(?: [\w-]+)*"
# Whatever begins as a path is taken for one, so that a slip such as `{choices[0}` is an error and not text.
_FIELD = rf"\{{({_NAME}(?:(?:\.\w|\[)[^{{}}\n]*)?)\}}"
_MARKS = re.compile(rf"\{{\{{|{_FIELD}|\{{|\}}")
_ALMOST_A_FIELD = re.compile(rf"(?<!\{{)\{{ *({_NAME}) *(?:[!:][^\s{{}}]{{1,12}})?\}}")
_BEFORE_A_LATEX_ARGUMENT = re.compile(r"(\\[A-Za-z]+|[}^_])\Z")


@cache
def parse_template(template: str) -> tuple[tuple[str, bool], ...]:
    """Return a template's pieces, each with whether it stood in braces as a field's name or a path."""
    pieces: list[tuple[str, bool]] = []
    opened: list[int] = []  # The pieces that are braces not yet closed.
    position = 0
    while mark := _MARKS.search(template, position):
        pieces.append((template[position : mark.start()], False))
        position = mark.end()
        if mark[0] in ("{", "{{"):
            opened.append(len(pieces))
        elif mark[0] == "}" and opened:
            opener = opened.pop()
            if pieces[opener][0] == "{{" and template.startswith("}", position):
                pieces[opener] = ("{", False)
                position += 1
            elif pieces[opener][0] == "{{":  # Only its inner brace closes here, perhaps round a field.
                opened.append(opener)
                inner = "{" + pieces[-1][0] + "}"
                if len(pieces) == opener + 2 and (field := re.fullmatch(_FIELD, inner)):
                    pieces[opener:] = [("{", False), (field[1], True)]
                    continue
                pieces[opener : opener + 1] = [("{", False), ("{", False)]
        pieces.append((mark[1], True) if mark[1] else (mark[0], False))
    return tuple(piece for piece in (*pieces, (template[position:], False)) if piece[0])


def stays_text(path: str, names: Collection[str]) -> bool:
    """Return whether `{path}` is only text, as a path is that starts at none of the fields. A bare name never is."""
    return not re.fullmatch(_NAME, path) and not split_path(path, names)


def fields_named(templates: Any, names: Collection[str]) -> set[str]:
    """Return the fields among `names` that a template reads, or any template in a dumped section of a spec."""
    paths = (text for template in texts_in(templates) for text, in_braces in parse_template(template) if in_braces)
    return {start[0] for path in paths if (start := split_path(path, names))}


def stray_paths(templates: Any, names: Collection[str]) -> list[str]:
    """Return the paths that stay text in these templates, though they look like a misspelt field and not LaTeX."""
    found = []
    for template in texts_in(templates):
        in_latex = False
        for text, in_braces in parse_template(template):
            if not in_braces:
                in_latex = bool(_BEFORE_A_LATEX_ARGUMENT.search(text))
            elif not in_latex and stays_text(text, names):
                found.append(text)
    return list(dict.fromkeys(found))


def python_formats(templates: Any, names: Collection[str]) -> list[str]:
    """Return what stays text in these templates though it looks like a field: `{n:d}`, `{n!r}`, `{ n }`."""
    found = (match for template in texts_in(templates) for match in _ALMOST_A_FIELD.finditer(template))
    texts = (match[0] for match in found if match[0] != f"{{{match[1]}}}" and split_path(match[1], names))
    return list(dict.fromkeys(texts))


def without_grader_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a dumped spec, or settings by their path in one, with only the template `gold` left of its `grade`."""
    kept = {path: value for path, value in settings.items() if path == "grade.gold" or not path.startswith("grade.")}
    return kept | {"grade": settings["grade"]["gold"]} if settings.get("grade") else kept


def texts_in(value: Any) -> Iterator[str]:
    """Yield every text in a dumped section of a spec. One that is no template names no field."""
    if isinstance(value, str):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from texts_in(inner)
