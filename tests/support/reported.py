"""A store with a job of every kind that a report shows, each run when a test first asks for it."""

import json
import random
import re
from functools import cache

import own_code
import pytest
from experiments import ITEMS, Lab
from in_process import fit_spec, without_replicas, write_task
from phrases import PHRASES, template_spec
from simulated import PLANTED, SimulatedRunner, spec_of
from studies import jsvc

from jsvc.schemas.runtime.recordings import Recordings, Scores
from jsvc.schemas.runtime.trials import Generation
from jsvc.service import calibrate, report, submit

HOSTILE = "</script><script>document.title='owned'</script><!--<img src=x onerror=alert(1)>"
MANY = [ITEMS[n % 8] | {"name": f"i{n}", "prompt": f"{n} is {'so ' * (n % 3)}far: ", "level": n} for n in range(24)]
ABLATION = {"edit": "ablate_top", "k": 3, "guard": 2, "layers": "2-3"}
SWAP = {"edit": "swap", "source": "{middle}", "target": "{other}"}
OWN_METRIC = '''

def is_even(trial):
    """Say whether the item's level is even."""
    return trial.item["level"] % 2 == 0
'''

# The mean of each condition's `lead` in the windows from layer 0 on. Items lie up to 1 on either side of it.
CURVES = {
    "shaky": (0.1, -2, -2, 2, 3),
    "firm": (-3, -2, 2, 3, 3),
    "twin": (-2, -3, 3, 2, 2),
    "faint": (-2, -2, -2, -2, 0.05),
    "never": (-2, -2, -2, -2, -2),
}


class CurveRunner(SimulatedRunner):
    """Gives sweeps the `CURVES`. The whole edit lifts the counterfactual to the top in items below level 20."""

    def _output(self, trial):
        key, level = trial.key, int(trial.key.item[1:])
        spread = (level // 2 + 1) / 10 * (-1) ** level
        lead = CURVES[key.condition][key.window_start] + spread if key.window_start >= 0 else spread
        lead = (3 if level < 20 else -3) + spread if key.condition == "whole" else lead
        logprobs = [-9, -9 + lead]
        scores = Scores(logprobs, logprobs, [2, 1] if lead > 0 else [1, 2], 0)
        return Generation(key, "hooked", (), "", "length", 0.1, Recordings(scores))


class OpposedRunner(SimulatedRunner):
    """The ablation hurts the model `one`, and helps any other as much."""

    def run(self, model_run, stage):
        self.effects = {PLANTED: -3 if model_run.label == "one" else 3}
        return super().run(model_run, stage)


class Reported:
    def __init__(self, folder, model):
        self.lab = Lab(folder, model)
        self.store, self.run, self.page = self.lab.store, cache(self._run), cache(self._page)

    def _run(self, job):
        with pytest.MonkeyPatch.context() as patch:
            without_replicas(patch)
            getattr(self, job.partition("-")[0])()

    def _page(self, *jobs):
        for job in jobs:
            self.run(job.partition("-")[0])
        return report(jobs, self.store, output=self.lab.folder / f"{'+'.join(jobs)}.html")

    def query(self, sql):
        result = jsvc("query", sql, "--store", self.store, "--json")
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def written(self):
        self.lab.run(
            "generate",
            [item | {"note": HOSTILE, "group": HOSTILE + item["group"]} for item in MANY],
            "written",
            formats={"raw": {"template": "{prompt}", "chat": False, "max_new_tokens": 12, "stop": ["\n\n"]}},
            conditions={"clean": {}, "cut": ABLATION, "control": {"edit": "matched_random", "of": "cut", "seeds": 2}},
            filters={"early": {"sql": "name <> 'i7'"}},
            grade={"gold": "{answer}", "by": "python", "function": _by_chance},
            readout={"positions": "generated", "track": {"middle": "{middle}", "other": "{other}"}},
            contrasts={"damage": {"of": "cut - clean", "by": "group"}, HOSTILE: "cut - control"},
        )

    def chain(self):
        formats = {"raw": {"template": "{prompt}", "chat": False, "max_new_tokens": 150}}
        readout = {"positions": "all", "top": 2, "track": {"middle": "{middle}"}}
        self.lab.run("generate", ITEMS[:2], "chain", formats=formats, readout=readout)

    def read(self):
        formats = {name: {"template": text, "chat": False} for name, text in (("a", "{prompt}"), ("b", "So {prompt}"))}
        self.lab.run(
            "read",
            MANY,
            "read",
            formats=formats,
            readout={
                "positions": "all",
                "layers": "2-4",
                "top": 3,
                "track": {"middle": "{middle}", "other": "{other}"},
            },
            metrics={"weaker": "greatest(middle.rank, other.rank)", "first": "(SELECT min(layer) FROM ranks)"},
            question=f"Is {{middle.word}} there? {HOSTILE}",
            meanings={"a": "The bare prompt.", "weaker": "The worse rank.", "decades": HOSTILE, "gone": "Inherited."},
            contrasts={
                "decades": {"of": "log10(a.clean) - log10(b.clean)", "metric": "weaker"},
                "from": "a.clean.first",
            },
        )

    def sweep(self):
        onset = {"metric": "lead", "stat": "onset", "given": "whole.flipped"}
        spec = self.lab.spec(
            "score",
            MANY,
            "sweep",
            lens="logit",
            conditions={"clean": {}, "whole": SWAP | {"layers": "1-4"}}
            | dict.fromkeys(CURVES, SWAP | {"layers": {"window": 1, "within": "0-4"}}),
            metrics={"lead": "counterfactual.logprob - answer.logprob", "flipped": "counterfactual.rank = 1"},
            contrasts={name: onset | {"of": name} for name in CURVES}
            | {"gain": {"of": "whole - clean", "metric": "lead", "where": "level >= 6"}}
            | {"kept": {"of": "whole", "per": "clean", "metric": "answer.logprob"}}
            | {"shift": {"of": "firm - clean", "metric": "lead"}},
        )
        submit(spec, self.store, runner=CurveRunner())

    def doses(self):
        source = own_code.write(self.lab.folder, own_code.RESTATED + OWN_METRIC)
        own = {"edit": "python", "function": f"{source}:project_out", "with": {"field": "middle"}, "layers": "late"}
        spec = self.lab.spec(
            "score",
            MANY[:12],
            "doses",
            models=[{"id": str(self.lab.model), "label": label} for label in ("one", "two")],
            continuations={"phrase": "{answer}{other}"},
            conditions={
                "clean": {},
                "cut": ABLATION | {"k": {"vary": [1, 3, 9]}},
                "control": {"edit": "matched_random", "of": "cut"},
                "own": own,
            },
            record=["kl"],
            metrics={"even": {"function": f"{source}:is_even"}},
            contrasts={
                "specific": {"of": "cut - control", "metric": "phrase.logprob"},
                "harm": {"of": "cut", "metric": "kl"},
                "evens": {"of": "own", "metric": "even"},
            },
        )
        del spec["model"]
        submit(spec, self.store, trust_code=True)

    def tuned(self):
        spec = spec_of(self.lab, clusters=48, k=(1, 3), layers=(1, 2), name="tuned")
        calibrate(spec, self.store, runner=SimulatedRunner({PLANTED: -2}))

    def unfinished(self):
        shift = {"of": "ablated - control", "metric": "answer.logprob"}
        fields = {"contrasts": {"look": shift, "test": shift | {"confirmatory": True}}, "calibrate": None}
        spec = spec_of(self.lab, 50, [3], [2], name="unfinished", unit_size=5, **fields)
        with pytest.raises(KeyboardInterrupt):
            submit(spec, self.store, runner=SimulatedRunner({PLANTED: -2}, stop_after=80))

    def opposed(self, name="opposed", stop_after=None):
        contrasts = {"shift": {"of": "ablated - control", "metric": "answer.logprob"}}
        spec = spec_of(self.lab, 30, [3], [2], name=name, contrasts=contrasts, calibrate=None)
        spec["models"] = [spec.pop("model") | {"label": "one"}, {"id": str(self.lab.model), "label": "two"}]
        submit(spec, self.store, runner=OpposedRunner(stop_after=stop_after))

    def half(self):
        with pytest.raises(KeyboardInterrupt):
            self.opposed("half", stop_after=120)

    def awkward(self):
        """No clean arm, a control that comes first and has one odd seed, and a `correct` of its own."""
        steer = {"edit": "steer", "words": "{middle}"}
        self.lab.run(
            "score",
            MANY,
            "awkward",
            formats={
                name: {"template": "{prompt}", "chat": False} | more
                for name, more in (("a", {}), ("b", {"where": "level > 5"}))
            },
            conditions={
                "control": {"edit": "matched_random", "of": "cut", "seeds": [3]},
                "cut": ABLATION,
                "pushed": steer | {"layers": 2, "strength": {"vary": [0.1, 1, 2]}},
                "swept": steer | {"layers": {"window": 2, "within": "1-3"}, "strength": 1},
            },
            readout={"layers": "3-4", "top": 1, "track": {"middle": "{middle}"}},
            metrics={"correct": "answer.rank < 130"},
            contrasts={
                "some": {"of": "b.cut - b.control", "given": "b.cut.answer.rank < 150"},
                "more": {"of": "a.pushed - a.pushed[strength=0.1]", "metric": "answer.logprob"},
                "ratio": {"of": "a.cut / a.control", "metric": "answer.rank", "stat": "median"},
                "slope": {"of": "a.cut - a.control", "trend": "level"},
                "lonely": {"of": "a.cut", "metric": "answer.rank", "where": "level = 3"},
            },
        )

    def chosen(self):
        items = [item | {"choices": ["bb", "c", item["answer"] * 3]} for item in ITEMS]
        spec = self.lab.spec("score", [item | {"right": 2} for item in items], "chosen")
        spec["items"]["options"] = {"of": "choices", "answer": "right", "answer_is": "index_from_0"}
        del spec["candidates"]
        submit(spec | {"multiple_choice": {"option": "{text}", "by": "per_token"}}, self.store)

    def phrased(self):
        draw = random.Random(0)
        items = [item | dict(zip(("middle", "other"), draw.sample(PHRASES, 2), strict=True)) for item in ITEMS]
        readout = {"top": 2, "layers": "2-3", "track": {"middle": "{middle}"}}
        read = self.lab.spec("read", items, "phrased", lens="job:phrases", readout=readout)
        submit([template_spec(self.lab.folder, self.lab.model), read], self.store)

    def probe(self):
        self.lab.run("probe", [{"text": item["prompt"]} | item for item in MANY], "probe", label="group")

    def j(self):
        submit(fit_spec(self.lab.folder, self.lab.model), self.store)

    def assessed(self):
        self.run("j")
        fit = fit_spec(self.lab.folder, self.lab.model)
        text = {"text": fit["items"], "skip_first": 4, "recall": {"correct_only": False}}
        common = {"name": "assessed", "kind": "assess", "model": fit["model"], "lens": "job:j"}
        submit(common | text | {"items": write_task(self.lab.folder / "task.json", 12)}, self.store)


def _by_chance(text, gold, item):
    """Count a reply as right if its bytes have an even sum, so that a random model gets about half."""
    return sum(text.encode()) % 2 == 0


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def labels(page, selector):
    """What the marks in a part of the page say on hover."""
    return page.locator(f"{selector} [aria-label]:not(aside)").evaluate_all(
        "marks => marks.map(mark => mark.ariaLabel)"
    )


def part(anchor):
    return f"[id='{anchor}']"


def table_in(page, selector):
    script = "rows => rows.map(row => Object.fromEntries([...row.cells].map(td => [td.dataset.name, td.textContent])))"
    return page.locator(f"{selector} tbody tr").evaluate_all(script)


def numbers_in(text):
    return [float(number) for number in re.findall(r"[-+]?\d+(?:\.\d+)?(?:e-\d+)?", text.replace("95%", ""))]


def fits_across(page, selector):
    """Whether there are such parts, and each lies between the screen's edges without scrolling."""
    script = """parts => parts.map(part => part.getBoundingClientRect())
                             .every(({left, right}) => left >= 0 && right <= document.documentElement.clientWidth)"""
    return page.locator(selector).count() > 0 and page.locator(selector).evaluate_all(script)
