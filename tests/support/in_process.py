"""Jobs through the real driver and engines, with this process in place of Ray's replicas."""

import json

from jsvc.service.driver.in_process_runner import InProcessRunner

TEXTS = [f"{n} is {'a very ' * (n % 3)}fine number, {'and more ' * (n % 2)}{n * 7919}." for n in range(40)]


def run_unit(engine, unit):
    engine.add(unit)
    while not (progress := engine.step()).finished:
        pass
    return progress.finished[unit.name], progress.failed.get(unit.name, {})


class RecordingRunner(InProcessRunner):
    """It lists the units that it runs, and starts each only when the one before has been committed."""

    def __init__(self, units):
        super().__init__()
        self.units = units

    def _feed(self, units):
        for unit in units:
            self.units.append(unit)
            yield from super()._feed([unit])


def without_replicas(monkeypatch):
    """Have jobs run in this process where they would run on Ray. Return the list of the units that are run."""
    units = []
    monkeypatch.setattr("jsvc.service.driver.job_driver.RayRunner", lambda: RecordingRunner(units))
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
