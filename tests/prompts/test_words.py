"""Words and spaces, under a tokenizer that splits numbers into digits, as Qwen's and SmolLM2's do."""

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from jsvc.prompts.items import Item
from jsvc.prompts.tokenising import Prompter
from jsvc.prompts.words import Words
from jsvc.schemas.spec.format_spec import FormatSpec


@pytest.fixture(scope="module")
def tokenizer():
    core = Tokenizer(models.BPE())
    splitters = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    core.pre_tokenizer, core.decoder = pre_tokenizers.Sequence(splitters), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    core.train_from_iterator(["It is Paris or twenty", "six or six", "Paris"], trainer)
    core.add_special_tokens(["<|end|>"])
    core.add_tokens(["<think>"])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|end|>")


def test_a_number_stands_only_for_its_whole_self(tokenizer):
    words = Words(tokenizer, len(tokenizer))

    def spelt(word, **options):
        return [words.texts[token] for token in words.spellings(word, **options)]

    assert (spelt("6"), spelt("6", named=True)) == (["6"], ["6", " six", "six"])
    assert (spelt("24", named=True), spelt("20"), spelt("20", named=True)) == ([], [], [" twenty"])
    assert (spelt("paris"), spelt("paris", spaced=False)) == ([" Paris", "Paris"], ["Paris", " Paris"])


def test_the_mask_hides_control_tokens_that_are_not_special_and_no_word(tokenizer):
    words = Words(tokenizer, len(tokenizer))
    masked = {words.texts[token] for token in words.masked}
    assert masked > {"<think>", "<|end|>", " ", "+"} and masked.isdisjoint({" Paris", "6"})
    assert not {*words.pool} & {*words.masked}


@pytest.mark.parametrize("written", ["It is", "It is "])
@pytest.mark.parametrize(("answer", "expected"), [("Paris", "It is"), ("6", "It is "), ("24", "It is ")])
def test_auto_leaves_a_space_only_before_an_answer_that_does_not_bring_its_own(tokenizer, written, answer, expected):
    def text(rule):
        form = FormatSpec(template="{text}", chat=False, trailing_space=rule)
        return Prompter(form, tokenizer).prompt(Item("a", {"text": written}), answer).text

    assert (text("auto"), text("keep"), text("strip")) == (expected, written, "It is")
