"""Small experiments of any kind on a tiny model, whose words are single letters."""

from dataclasses import dataclass
from pathlib import Path

import tiny
from in_process import write_json

from jsvc.service import connect, submit

ITEMS = [
    {"name": f"i{n}", "prompt": f"{n} is {'so ' * (n % 3)}far: ", "group": "xy"[n % 2]}
    | dict(zip(("middle", "answer", "other", "other_answer"), "bdfhkmpwcgjq"[n : n + 4], strict=True))
    for n in range(8)
]


@dataclass
class Lab:
    folder: Path
    model: Path

    def __post_init__(self):
        self.store, self.matrices = self.folder / "results", tiny.random_lens(layers=range(1, 5))
        self.lens = str(tiny.save_lens(self.folder / "lens.pt", self.matrices, model=str(self.model)))

    def spec(self, kind, items=ITEMS, name="job", **fields):
        if isinstance(items, list):
            items = {"path": write_json(self.folder / f"{name}.json", items), "id": "name"}
        common = {"name": name, "kind": kind, "model": {"id": str(self.model), "label": "tiny"}, "items": items}
        if kind != "probe":
            common |= {"lens": self.lens, "formats": {"raw": {"template": "{prompt}", "chat": False}}}
        if kind == "score":
            common["candidates"] = {"answer": "{answer}", "counterfactual": "{other_answer}"}
        return common | fields

    def run(self, kind, *arguments, **fields):
        return submit(self.spec(kind, *arguments, **fields), self.store)[0]

    def rows(self, sql):
        return connect(self.store).sql(sql).fetchall()


def token(letter):
    return tiny.tokenizer()(letter, add_special_tokens=False).input_ids[0]
