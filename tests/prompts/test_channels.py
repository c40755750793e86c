"""gpt-oss's channels as thinking and reply."""

import random
import re

import pytest
import tiny

from jsvc.analysis.grading import grade
from jsvc.prompts.items import Item
from jsvc.prompts.regions import Regions
from jsvc.prompts.tokenising import Prompter
from jsvc.schemas.errors import InputError
from jsvc.schemas.fields.places import next_switch, positions_of, switching_tokens
from jsvc.schemas.spec.format_spec import FormatSpec

TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
TOKENIZER = tiny.tokenizer(TEMPLATE)
TOKENIZER.add_tokens(["<|start|>", "<|channel|>", "<|message|>"], special_tokens=True)
ITEM = Item("0", {})


def header(channel):
    return f"<|end|><|start|>assistant<|channel|>{channel}<|message|>"


def regions(new=50, **form):
    prompter = Prompter(FormatSpec(template="Q?", **form), TOKENIZER)
    prompt = prompter.prompt(ITEM)
    return prompt, Regions(prompter, ITEM, prompt, new)


def text_at(spans, ids):
    return TOKENIZER.decode([ids[at] for at in positions_of(spans)])


@pytest.mark.parametrize(("thinking", "channel"), [(None, "final"), (False, "final"), (True, "analysis")])
def test_thinking_opens_the_channel(thinking, channel):
    assert regions(thinking=thinking)[0].text == "<|start|>user<|message|>Q?" + header(channel)


def test_a_prefill_that_would_open_a_second_channel_is_refused():
    with pytest.raises(InputError, match="'thinking' opens the channel already"):
        regions(prefill="<|channel|>final<|message|>")


@pytest.mark.parametrize("seed", range(20))
def test_positions_are_the_messages_texts_by_channel_and_are_known_as_each_token_comes(seed):
    draw = random.Random(seed)
    channels = draw.choices(["analysis", "final", "commentary to=final", "finance"], k=3)
    written = "ab" + "".join(
        header(name) + ("XYZ" if name == "final" else "cde")[: draw.randint(0, 3)] for name in channels
    )
    prompt, found = regions(thinking=True)
    ids = [*prompt.ids, *TOKENIZER(written, add_special_tokens=False).input_ids]
    texts = "".join(re.split(r"<\|end\|>.*?<\|message\|>", written))
    for name, letters in (("thinking", str.islower), ("reply", str.isupper)):
        region = found.resolve(name)
        whole = positions_of(region.spans(ids))
        assert text_at(region.spans(ids), ids) == "".join(filter(letters, texts))
        for at in range(1, len(ids)):
            assert (at in positions_of(region.spans(ids[: at + 1]))) == (at in whole)
            if (at in whole) != (at - 1 in whole):
                assert ids[at] in switching_tokens(region) or next_switch(region, ids, at - 1) == at


def test_a_stored_chain_as_the_prefill_has_both_regions():
    prompt, found = regions(0, thinking=True, prefill="so" + header("final") + "7")
    assert [text_at(found.resolve(name), prompt.ids) for name in ("thinking", "reply")] == ["so", "7"]


@pytest.mark.parametrize(
    ("form", "text", "answer"),
    [
        ({"thinking": True}, "The answer is 3." + header("final") + "It is 7.", "7"),
        ({"thinking": True}, "The answer is 7.", None),
        ({"thinking": True}, "7<|end|><|start|>assistant<|channel|>final", None),
        ({}, "7" + header("analysis") + "The answer is 3.", "7"),
        ({"prefill": "\\boxed{"}, "7}, not 3", "7"),
    ],
)
def test_only_the_final_channel_is_graded(form, text, answer):
    assert grade("number", "7", regions(**form)[0].opening, text, False).answer == answer
