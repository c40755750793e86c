"""SmolLM2's real weights, through `jsvc submit`, against an independent implementation's results."""

import json
import shutil
import subprocess

import pytest
import yaml
from studies import JSVC, changed, plain_rows, save

from jsvc.lens.files.lens_file import read_lens
from jsvc.service import connect

pytestmark = pytest.mark.slow


@pytest.fixture
def specs(shared, tmp_path):
    """A copy, since a spec writes beside itself."""
    (tmp_path / "data").symlink_to(shared / "data")
    (tmp_path / "specs").mkdir()
    for spec in (shared / "specs").iterdir():
        shutil.copyfile(spec, tmp_path / "specs" / spec.name)
    return tmp_path / "specs"


def submit(spec):
    subprocess.run([JSVC, "submit", spec, "--store", spec.parent / "results"], check=True)
    return spec.parent / "results"


# A random control has no golden rows, so the ranks go without it. Tiny models compare it across ranks.
ON_RANKS = {"model.parallel": "tensor", "model.devices": 3, "conditions.control": ..., "contrasts.specific_damage": ...}


@pytest.mark.parametrize(("changes", "trials"), [({}, 80), (ON_RANKS, 48)], ids=["one replica", "three ranks"])
def test_ablation(shared, specs, changes, trials):
    spec = save(specs, changed(yaml.safe_load((specs / "ablation.yaml").read_text()), changes))
    rows = plain_rows(submit(spec), "item, format, condition, prompt_ids, token_ids, edit_share")
    ours, same = {row[:3]: row[3:] for row in rows}, 0
    for golden in json.loads((shared / "golden/ablation.json").read_text()):
        prompt_ids, token_ids, share = ours[golden["item"], golden["format"], golden["condition"]]
        assert prompt_ids == golden["prompt_ids"]
        if token_ids == golden["token_ids"]:
            same += 1
            assert share == pytest.approx(golden["edit_share"], rel=0.01)
    print(f"{same} of 48 rows have the golden tokens")
    assert len(rows) == trials and same >= 46


def test_fit(shared, specs):
    submit(specs / "fit.yaml")
    lens = read_lens(specs / "fitted.safetensors")
    assert list(lens.matrices) == [26, 27, 28]
    for golden in json.loads((shared / "golden/fit.json").read_text()):
        matrix = lens.matrix(golden["layer"])
        assert [matrix.norm().item(), matrix.trace().item()] == pytest.approx(
            [golden["frobenius"], golden["trace"]], rel=1e-3
        )
        assert matrix[0, :6].tolist() == pytest.approx(golden["first_row"], abs=1e-3)
        assert matrix[:6, 0].tolist() == pytest.approx(golden["first_column"], abs=1e-3)


def test_an_applied_control_matches_the_ablations_size_and_an_own_control_overshoots(shared, tmp_path):
    spec = {
        "name": "landmarks",
        "kind": "generate",
        "model": {"id": "HuggingFaceTB/SmolLM2-135M-Instruct", "dtype": "float32"},
        "lens": str(shared / "data/smollm2_lens/lens.pt"),
        "items": {"path": str(shared / "data/landmarks/two_hop.jsonl"), "id": "name"},
        "formats": {"raw": {"template": "{prompt}", "chat": False, "max_new_tokens": 4}},
        "conditions": {
            "ablated": {"edit": "ablate_top", "layers": "medium"},
            "applied": {"edit": "matched_random", "of": "ablated", "seeds": 3},
            "own": {"edit": "matched_random", "of": "ablated", "match": "own"},
        },
    }
    shares = {}
    for condition, share in plain_rows(submit(save(tmp_path, spec)), "condition, edit_share"):
        shares.setdefault(condition, []).append(share)
    ablated, applied, own = (sum(shares[name]) / len(shares[name]) for name in spec["conditions"])
    assert applied == pytest.approx(ablated, rel=0.1) and own > 1.5 * ablated


def test_swap(shared, specs):
    rows = connect(submit(specs / "swap.yaml")).sql("SELECT item, condition, candidate, token_id, logprob FROM scores")
    ours, golden = {row[:3]: row[3:] for row in rows.fetchall()}, json.loads((shared / "golden/swap.json").read_text())
    assert len(ours) == len(golden)
    for row in golden:
        expected = row["token_id"], pytest.approx(row["logprob"], abs=2e-3)
        assert ours[row["item"], row["condition"], row["candidate"]] == expected

    flips = {name: {"of": name, "metric": "flipped", "given": "swap.flipped"} for name in ("inside", "outside")}
    spec = yaml.safe_load((specs / "swap.yaml").read_text()) | {
        "filters": {"answered": {"correct": "clean"}},
        "metrics": {"flipped": "counterfactual.rank = 1"},
        "contrasts": {"swap": "swap.flipped", **flips, "ablate": "ablate", "protected": "protected"},
    }
    counts = connect(submit(save(specs, spec))).sql("SELECT contrast, (round(estimate * n), n) FROM contrasts")
    assert dict(counts.fetchall()) == {
        "swap": (6, 16),
        "inside": (6, 6),
        "outside": (0, 6),
        "ablate": (6, 16),
        "protected": (12, 16),
    }


def test_readout(shared, specs):
    sql = "SELECT item, position, layer, top_ids, rank FROM readouts JOIN ranks USING (item, position, layer)"
    ours = {row[:3]: row[3:] for row in connect(submit(specs / "readout.yaml")).sql(sql).fetchall()}
    for row in json.loads((shared / "golden/readout.json").read_text()):
        rank = row["intermediate_rank"]
        expected = row["top_ids"], pytest.approx(rank, rel=0.01) if rank > 100 else rank
        assert ours.pop((row["item"], row["position"], row["layer"])) == expected
    assert not ours
