"""On real weights, the engine gives the plain script's greedy tokens and ablated log-probabilities.

By default this is GPT-2 under the logit lens. With SMALL_MODELS_STORE set to the store in which
`examples/small-models/1-lenses.yaml` has run, it is each of those models under its own lens.
"""

import os
from contextlib import closing

import pytest
import torch
from plain import Plain
from transformers import AutoConfig, AutoTokenizer

from jsvc.lens.files.lens_file import read_lens
from jsvc.schemas.edits.ablate_top import AblateTop
from jsvc.schemas.fields.layers import resolve_layers
from jsvc.schemas.runtime.trials import Decoding, Key, Trial
from jsvc.service import Workbench
from jsvc.storage.store import Store

pytestmark = pytest.mark.slow

PROMPTS = [
    "In the country of Milan, people speak",
    "The capital of the country that contains Lyon is",
    "The month after the one with Halloween is",
    "Spiders spin webs, and their number of legs is",
]
NEW_TOKENS = 5


def models_and_lenses():
    if not (store := os.environ.get("SMALL_MODELS_STORE")):
        return [("openai-community/gpt2", "logit")]
    fits = (record for record in Store(store).records() if record.job.startswith("small-lenses"))
    return [(model.provenance["model_id"], model.lens) for record in fits for model in record.models]


@pytest.mark.parametrize(("model", "lens"), models_and_lenses(), ids=lambda name: name.rpartition("/")[2][:24])
def test_greedy_tokens_and_ablated_log_probabilities_are_the_plain_scripts(model, lens, record_property):
    config, tokenizer = AutoConfig.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    layers = resolve_layers("medium", config.num_hidden_layers, range(config.num_hidden_layers), "")
    arms = {"clean": {}, "ablated": {"edit": "ablate_top", "k": 10, "guard": 10, "layers": "medium"}}
    with closing(Workbench({"id": model, "dtype": "float32"}, {"source": lens, "centre": True}, chat=False)) as bench:
        written = [bench.generate(prompt, arms, max_new_tokens=NEW_TOKENS) for prompt in PROMPTS]
        scored = [bench.score(prompt, ["the"], arms["ablated"], top=20) for prompt in PROMPTS]

    matrices = {n: torch.eye(config.hidden_size) if lens == "logit" else read_lens(lens).matrix(n) for n in layers}
    plain, worst = Plain(model, matrices, len(tokenizer), centre=True), 0.0
    edits = {"clean": None, "ablated": AblateTop(layers, ((0, 99),), 10, 10)}
    for prompt, texts, scores in zip(PROMPTS, written, scored, strict=True):
        ids = tuple(tokenizer(prompt).input_ids)
        for arm, edit in edits.items():
            expected, _ = plain.generate(
                Trial(Key("", "", arm), ids, Decoding(NEW_TOKENS, (tokenizer.eos_token_id,)), edit)
            )
            assert tuple(texts[arm].token_ids) == expected
        expected = plain.forward(ids, edits["ablated"]).logits[-1].log_softmax(0).topk(20).values
        worst = max(worst, float((torch.tensor([logprob for _, logprob in scores.top]) - expected).abs().max()))
    record_property("largest difference in nats", worst)
    print(f"{model}: log-probabilities differ by {worst:.1e} at most")
    assert worst < 2e-3
    assert any(texts["clean"].token_ids != texts["ablated"].token_ids for texts in written)
