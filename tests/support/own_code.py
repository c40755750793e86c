"""Users' functions as source text, and a spec in which one restates `ablate`."""

import textwrap

RESTATED = """
import torch


def project_out(h, at, field):
    v = torch.nn.functional.normalize(at.direction(at.item[field]), dim=0)
    return h - (h @ v)[:, None] * v
"""


def write(folder, source, name="own.py"):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source).lstrip("\n"))
    return path


def twins(function, field, layers):
    """The built-in edit and the function, each with its control."""
    return {
        "ablate": {"edit": "ablate", "words": f"{{{field}}}", "layers": layers},
        "python": {"edit": "python", "function": function, "with": {"field": field}, "layers": layers},
        "ablate_control": {"edit": "matched_random", "of": "ablate"},
        "python_control": {"edit": "matched_random", "of": "python"},
    }
