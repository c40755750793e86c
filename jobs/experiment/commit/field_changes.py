"""Whether a change to an item's fields would alter what its stored rows were made from.

Rows depend on what their templates gave, and not on how a field or a format is spelt. A job's record keeps the
settings of every cell that has rows, even one that the spec has lost. So those templates are filled in with the old
fields and with the new ones, and the two compared.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ....schemas.errors import InputError
from ....schemas.fields.field_paths import split_path
from ....schemas.fields.template_syntax import fields_named, texts_in, without_grader_options
from ....schemas.fields.templates import render_words

Fields = dict[str, Any]

ACTIVATIONS = "activations"
"""The name under which the settings of a job's activations stand among the cells'."""
READS_THE_ITEM = " (a function that reads the item)"
"""The end of a setting that says that any of an item's fields may have gone into a cell's rows."""


def readout_name(form: str) -> str:
    """Return the name under which the settings of a format's readout stand among the cells'."""
    return f"readout of {form}"


def differ(old: Any, new: Any) -> bool:
    """Say whether two values differ as JSON, in which NaN equals itself."""
    return json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True)


def with_former_names(cells: Sequence[Mapping[str, Any]], old: Fields, new: Fields) -> Fields:
    """Return the new fields, and any that these cells read and that the item now has only under another name.

    They are stored so, since the cells' templates must still be filled in to check the next change.
    """
    read = fields_named([without_grader_options(cell) for cell in cells], old)
    gone = sorted(name for name in read if not split_path(name, new))
    return new | {name: old[name] for name in gone if not all(differ(old[name], value) for value in new.values())}


def altered_settings(cells: Sequence[Mapping[str, Any]], old: Fields, new: Fields) -> dict[str, str]:
    """Return the settings of these cells that a change of fields alters: by path in the spec, the field at fault."""
    if not differ(old, new):
        return {}
    new, altered = with_former_names(cells, old, new), {}
    settings = {path: value for cell in cells for path, value in without_grader_options(cell).items()}
    changed = [name for name in old if differ(old[name], new.get(name))]
    for path, setting in settings.items():
        if path.endswith(READS_THE_ITEM) and changed:
            altered[path] = changed[0]
        for template in texts_in(setting):
            before = _filled(template, old)
            if before is not None and _filled(template, new) != before:
                used = (name for name in changed if _filled(template, old | {name: new.get(name)}) != before)
                altered[path] = next(used, template)
    return altered


def filled_in(setting: Any, fields: Fields) -> list[list[str] | None]:
    """Return what each template in a setting gives for an item, or None where it can't be filled in."""
    return [_filled(template, fields) for template in texts_in(setting)]


def _filled(template: str, fields: Fields) -> list[str] | None:
    try:
        return render_words([template], fields)
    except InputError:
        return None
