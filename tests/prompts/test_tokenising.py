import pytest
import tiny

from jsvc.prompts.items import Item
from jsvc.prompts.tokenising import Prompter
from jsvc.schemas.errors import InputError
from jsvc.schemas.spec.format_spec import FormatSpec


def prompt(chat_template=tiny.TEMPLATE, **form):
    prompter = Prompter(FormatSpec(**{"template": "{q}?", **form}), tiny.tokenizer(chat_template))
    return prompter.prompt(Item("0", {"q": "Why"}))


@pytest.mark.parametrize("chat", [True, False])
def test_a_prompt_has_exactly_one_bos(chat):
    ids = prompt(chat=chat).ids
    assert ids[0] == 256 and ids.count(256) == 1


def test_a_bos_written_into_a_raw_prompt_is_not_doubled_silently():
    with pytest.raises(InputError, match="which the tokenizer adds too"):
        prompt(template="<|bos|>{q}", chat=False)


def test_system_and_prefill_are_templates_and_the_prefill_opens_the_reply():
    rendered = prompt(system="On {q}.", prefill=r"{q}: \boxed{")
    assert rendered.text == "<|bos|><|turn|>system\nOn Why.<|end|>\n<|turn|>user\nWhy?<|end|>\n" + rendered.opening
    assert rendered.opening == "<|turn|>assistant\nWhy: \\boxed{"
    assert tiny.tokenizer().decode(rendered.ids) == rendered.text


def test_thinking_is_off_unless_asked_for_whatever_the_templates_default():
    unset, off, on = (prompt(tiny.THINKING_TEMPLATE, thinking=value) for value in (None, False, True))
    assert unset == off and off.opening.endswith("<think></think>") and on.opening.endswith("<think>")


@pytest.mark.parametrize("thinking", [True, False])
def test_a_thinking_flag_that_the_template_ignores_is_refused(thinking):
    with pytest.raises(InputError, match="ignores 'thinking"):
        prompt(thinking=thinking)


def test_a_template_that_writes_the_date_gives_the_same_prompt_every_day():
    assert prompt("{{ strftime_now('%Y') }}" + tiny.TEMPLATE).text.startswith("2024")


def test_a_missing_or_refusing_chat_template_is_explained():
    with pytest.raises(InputError, match="chat: false"):
        prompt(None)
    picky = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + tiny.TEMPLATE
    with pytest.raises(InputError, match="No system role"):
        prompt(picky, system="x")
