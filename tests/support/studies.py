"""A small study on a tiny model, and ways to run it as a user does."""

import copy
import json
import sys
from pathlib import Path

import duckdb
import tiny
import yaml
from click.testing import CliRunner

from jsvc.service.cli import main

JSVC = str(Path(sys.executable).with_name("jsvc"))


def write_items(path, count):
    # The gold answers are letters, which a random model writes now and then.
    rows = [
        {"name": f"q{n}", "question": f"{n}: why {'so ' * (n % 4)}", "answer": "etaoin"[n % 6]} for n in range(count)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def study(folder, model, items=12):
    return {
        "name": "study",
        "kind": "generate",
        "model": {"id": str(model), "label": "tiny/llama", "dtype": "float32"},
        "lens": str(tiny.save_lens(folder / "lens.pt", tiny.random_lens(layers=range(1, 5)), model=str(model))),
        "items": {"path": write_items(folder / "items.jsonl", items), "id": "name"},
        "formats": {
            "raw": {"template": "{question}", "chat": False, "max_new_tokens": 40},
            "chat": {"template": "{question}", "prefill": "So", "max_new_tokens": 5},
        },
        "grade": {"gold": "{answer}", "by": "text"},
        "conditions": {
            "clean": {},
            "ablated": {"edit": "ablate_top", "k": 3, "guard": 4, "layers": "2-3"},
            "control": {"edit": "matched_random", "of": "ablated", "seeds": 2},
        },
        "contrasts": {"specific": "raw.ablated - raw.control"},
    }


def changed(spec, changes):
    """A copy with these values at these dotted paths. `...` removes the key."""
    spec = copy.deepcopy(spec)
    for path, value in changes.items():
        *parents, key = path.split(".")
        section = spec
        for parent in parents:
            section = section[parent]
        if value is ...:
            del section[key]
        else:
            section[key] = value
    return spec


def save(folder, *specs):
    (folder / "spec.yaml").write_text(yaml.safe_dump_all(specs, sort_keys=False))
    return folder / "spec.yaml"


def jsvc(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def plain_rows(store, columns="item, format, condition, seed, token_ids"):
    """As a user without jsvc reads them."""
    files = f"read_parquet('{store}/generations/**/*.parquet', hive_partitioning=true, union_by_name=true)"
    return duckdb.sql(f"SELECT {columns} FROM {files} ORDER BY ALL").fetchall()


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
