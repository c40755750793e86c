"""Jobs through the real driver and engines, with this process in place of Ray's replicas."""

import json

from engines import SITE

from jsvc.workers.engine import start_engine

TEXTS = [f"{n} is {'a very ' * (n % 3)}fine number, {'and more ' * (n % 2)}{n * 7919}." for n in range(40)]


def run_unit(engine, unit):
    engine.add(unit)
    while not (progress := engine.step()).finished:
        pass
    return progress.finished[unit.name], progress.failed.get(unit.name, {})


def without_replicas(monkeypatch):
    """Returns the list of the units that are run."""
    units = []

    def run_stage(part, stage, *_):
        engine = start_engine(stage.setup, stage.matrices, SITE)
        for unit in stage.units:
            units.append(unit)
            output, errors = run_unit(engine, unit)
            if (rest := unit.without(errors)).trials:
                stage.commit(rest, output)
            part.record.set_aside |= errors

    monkeypatch.setattr("jsvc.service.driver.job_driver._run_stage", run_stage)
    return units


def write_json(path, content):
    path.write_text(json.dumps(content))
    return str(path)


def write_task(path, count, letters="bdfhkmpw"):
    """In the paper's format. The tiny tokenizer's words are single letters."""
    items = [
        {"name": f"i{n}", "prompt": f"{path.stem[-3:]} {n * 37}:{letters[n % 8]}", "intermediates": [letters[n % 8]]}
        for n in range(count)
    ]
    return write_json(path, {"items": items})


def fit_spec(folder, model, method="j", passages=4):
    spec = {
        "name": method,
        "kind": "fit",
        "method": method,
        "model": {"id": str(model), "label": "tiny", "dtype": "float32"},
        "items": {"path": write_json(folder / "texts.json", TEXTS), "limit": passages},
        "layers": "2-3",
        "skip_first": 4,
    }
    if method == "jpp":
        tasks = {name: write_task(folder / f"{name}.json", count) for name, count in (("one", 20), ("two", 10))}
        clusters = {"count": 3, "dimensions": 8, "min_positions": 5}
        spec["experts"] = {"tasks": tasks, "held_out": 0.5, "clusters": clusters}
    return spec
