"""With a template lens, a phrase serves wherever a word does."""

import pytest
import tiny
import torch
from experiments import ITEMS, Lab
from in_process import without_replicas
from phrases import PHRASES, save_published
from plain import Plain

from jsvc.schemas.edits.ablate import Ablate
from jsvc.schemas.edits.steer import Steer
from jsvc.schemas.edits.swap import Swap
from jsvc.schemas.errors import InputError
from jsvc.service import Reader, Workbench

LAYERS = (1, 3, 4)
TEMPLATES = torch.randn(len(LAYERS), len(PHRASES), tiny.WIDTH, generator=torch.Generator().manual_seed(0)).bfloat16()
CITIES = [item | {"middle": "new york", "other": "São Paulo"} for item in ITEMS[:2]] + [ITEMS[2]]
SWAP = {"edit": "swap", "source": "{middle}", "target": "{other}", "layers": [1, 3]}


class PlainTemplates(Plain):
    def columns(self, layer, tokens, vectors=None):
        return TEMPLATES[LAYERS.index(layer)][list(tokens)].T.double()

    def order(self, ids, layer):
        state = self.forward(ids, None).states[layer][-1]
        scores = torch.cosine_similarity(state, TEMPLATES[LAYERS.index(layer)].float())
        return [PHRASES[row] for row in scores.argsort(descending=True)]


@pytest.fixture
def lab(tmp_path, model_folder, monkeypatch):
    without_replicas(monkeypatch)
    lab = Lab(tmp_path, model_folder("llama"))
    lab.lens = str(save_published(tmp_path, TEMPLATES, LAYERS))
    return lab


@pytest.fixture
def plain(lab):
    return PlainTemplates(lab.model, None, tiny.VOCABULARY)


def ids_of(text):
    return tuple(tiny.tokenizer()(text).input_ids)


def test_edits_of_phrases_give_the_plain_implementations_scores_and_their_controls_draw_phrases(lab, plain):
    conditions = {
        "swapped": SWAP,
        "ablated": {"edit": "ablate", "words": ["{middle}", "ice  cream"], "protect": ["Rome"], "layers": 3},
        "steered": {"edit": "steer", "words": ["{other}"], "strength": 0.5, "layers": 4},
        "others": {"edit": "random_words", "of": "ablated"},
        "random": {"edit": "matched_random", "of": "swapped"},
    }
    lab.run("score", CITIES, conditions=conditions, record=["edits"])
    assert lab.rows("SELECT dropped FROM items WHERE item = 'i2'")[0][0].endswith("no phrase of the template lens")
    ids = ids_of(CITIES[0]["prompt"])
    everywhere = ((0, len(ids)),)
    edits = {
        "swapped": Swap((1, 3), everywhere, (0, 3)),
        "ablated": Ablate((3,), everywhere, (0, 2), protected=(4,)),
        "steered": Steer((4,), everywhere, (3,), 0.5, ids),
    }
    for name, edit in edits.items():
        ((token, logprob), _) = lab.rows(
            f"SELECT token_id, logprob FROM scores WHERE item = 'i0' AND condition = '{name}'"
        )
        assert logprob == pytest.approx(float(plain.forward(ids, edit).logits[-1].log_softmax(0)[token]), abs=2e-3)
    removed = "SELECT DISTINCT unnest(selected_tokens) FROM edits WHERE condition = '{}' ORDER BY 1".format
    assert lab.rows(removed("ablated")) == [("New York",), ("ice cream",)]
    assert lab.rows(removed("others")) == [("New Delhi",), ("São Paulo",)]


def test_a_job_the_reader_and_the_workbench_rank_phrases_by_cosine(lab, plain):
    lab.run("read", CITIES, readout={"positions": "last", "track": {"city": ["{other}"]}})
    text = CITIES[0]["prompt"]
    expected = [plain.order(ids_of(text), layer) for layer in LAYERS]
    assert lab.rows("SELECT top_tokens FROM readouts WHERE item = 'i0' ORDER BY layer") == [(row,) for row in expected]
    ranks = [1 + order.index("São Paulo") for order in expected]
    assert lab.rows("SELECT rank FROM ranks WHERE item = 'i0' ORDER BY layer") == [(rank,) for rank in ranks]
    bench = Workbench(lab.model, lab.lens, chat=False)
    for grid in (Reader(str(lab.model), lab.lens)(text, ["São Paulo"]), bench.read(text, track=["São Paulo"], top=5)):
        assert [grid.top[layer][-1] for layer in LAYERS] == expected
        assert [grid.ranks["São Paulo"][layer][-1] for layer in LAYERS] == ranks


def test_a_phrase_does_not_get_the_rank_of_its_twin_in_another_case(lab):
    save_published(lab.folder, TEMPLATES, LAYERS, ["Turkey", "turkey", *PHRASES[2:]])
    grid = Reader(str(lab.model), lab.lens)("abc", ["Turkey", "turkey"])
    for word, by_layer in grid.ranks.items():
        assert by_layer == {layer: [1 + top.index(word) for top in grid.top[layer]] for layer in LAYERS}


def test_phrases_in_another_order_are_another_lens(lab):
    lab.run("score", CITIES, conditions={"swapped": SWAP})
    save_published(lab.folder, TEMPLATES, LAYERS, ["New York", "Rome", "ice cream", "São Paulo", "New Delhi"])
    with pytest.raises(InputError, match="its matrix at layer 1"):
        lab.run("score", CITIES, conditions={"swapped": SWAP})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"conditions": {"a": {"edit": "ablate_top", "layers": 1, "guard": 0}}}, "ablate_top ranks tokens"),
        ({"conditions": {"a": {"edit": "ablate", "words": ["Rome"], "layers": 1, "guard": 2}}}, "'guard' spares"),
        ({"readout": {"guard": 2}}, "'guard' spares tokens"),
        ({"conditions": {"a": SWAP | {"layers": 2}}}, "layers.*2"),
        ({"centre": True}, "'centre' and 'fold_gain' act on the unembedding"),
    ],
)
def test_what_needs_the_models_tokens_is_refused(fields, message, lab):
    with pytest.raises(InputError, match=message):
        lab.run("score", CITIES, **({"lens": {"source": lab.lens, **fields}} if "centre" in fields else fields))
