"""Continuations, multiple choice, and the measures of damage, in whole jobs."""

import math

import pytest
import stand_ins
import tiny
import torch
from experiments import ITEMS
from plain import Plain

from jsvc.prompts.items import Item
from jsvc.prompts.tokenising import Prompter
from jsvc.schemas.errors import Unusable
from jsvc.schemas.spec.format_spec import FormatSpec
from jsvc.service import InputError, RunError, submit, validate

ABLATED = {"clean": {}, "ablated": {"edit": "ablate_top", "k": 3, "guard": 0, "layers": "2-3"}}
QUESTIONS = [
    {"name": "two", "prompt": "Which:", "choices": ["a", "a long one"], "right": 1},
    {"name": "four", "prompt": "And now:", "choices": ["no", "yes", "perhaps", "x"], "right": 2},
    {"name": "same", "prompt": "Again:", "choices": ["so", "so", "not so"], "right": 1},
]


def plain_logprob(lab, prompt, text):
    ids, count = tuple(tiny.tokenizer()(prompt + text).input_ids), len(text)
    logits = Plain(lab.model, {}, tiny.VOCABULARY).forward(ids[:-1], None).logits[-count:]
    return logits.log_softmax(1).gather(1, torch.tensor(ids[-count:])[:, None]).sum().item()


def choice_spec(lab, choice, questions=QUESTIONS, **fields):
    spec = lab.spec("score", questions, candidates={}, multiple_choice=choice, **fields)
    spec["items"]["options"] = {"of": "choices", "answer": "right", "answer_is": "index_from_0"}
    return spec


def test_a_continuation_is_a_row_with_its_sum_and_its_count_and_gives_a_perplexity(lab):
    metrics = {"perplexity": "text.perplexity", "mean": "text.per_token"}
    fields = {"continuations": {"text": "({name}) ok"}, "conditions": ABLATED, "record": ["kl", "edits"]}
    lab.run("score", ITEMS[:2], metrics=metrics, **fields)
    expected = plain_logprob(lab, ITEMS[0]["prompt"], "(i0) ok")
    rows = lab.rows("SELECT candidate, tokens, kl, logprob FROM scores WHERE item = 'i0' AND condition = 'clean'")
    assert [row[:3] for row in rows] == [("answer", 1, 0), ("counterfactual", 1, 0), ("text", 7, 0)]
    assert rows[2][3] == pytest.approx(expected, abs=2e-3)
    values = dict(lab.rows("SELECT metric, value FROM metrics WHERE item = 'i0' AND condition = 'clean'"))
    wanted = {"perplexity": math.exp(-expected / 7), "mean": expected / 7, "correct": 0, "kl": 0, "edit_share": 0}
    assert values == pytest.approx(wanted, rel=1e-3)
    assert lab.rows("SELECT max(position) + 1 FROM edits WHERE item = 'i0'") == lab.rows(
        "SELECT DISTINCT len(prompt_ids) FROM scores WHERE item = 'i0'"
    )
    with pytest.raises(InputError, match="continuations changed"):
        lab.run("score", ITEMS[:2], **fields | {"continuations": {"other": "x"}})


def test_a_continuations_tokens_are_generated_positions(lab):
    conditions = {name: ABLATED["ablated"] | {"positions": name} for name in ("all", "prompt", "generated")}
    fields = {"candidates": {}, "conditions": conditions | {"clean": {}}, "record": ["edits"]}
    for _ in range(2):  # The second submission must not miss the rows of `edits` that `generated` has none of.
        lab.run("score", ITEMS[:1], continuations={"long": "abcd", "short": "a"}, **fields)
    rows = lab.rows("SELECT candidate, condition, round(logprob, 3) FROM scores")
    long, short = ({condition: value for name, condition, value in rows if name == kind} for kind in ("long", "short"))
    assert len(set(long.values())) == 4
    assert short["all"] == pytest.approx(short["prompt"], abs=2e-3) and short["clean"] == pytest.approx(
        short["generated"], abs=2e-3
    )
    (plan,) = validate(lab.spec("score", ITEMS[:1], name="idle", continuations={"short": "a"}, **fields), lab.store)
    assert "have an edit at no position that is read" in plan["warnings"][0]
    (plan,) = validate(lab.spec("score", continuations={"long": " abc"}, conditions=conditions), lab.store)
    assert "two spaces between their prompt and continuations.long" in plan["warnings"][0]
    assert "can't move 'candidates' or 'kl'" in plan["warnings"][1]


def test_a_join_that_changes_the_prompts_tokens_is_told_for_that_item():
    prompter = Prompter(FormatSpec(template="{text}", chat=False), tokenizer := stand_ins._tokenizer())
    whole, cut = (prompter.prompt(Item("0", {"text": text})) for text in (" The capital is", " The capital is "))
    assert tokenizer.decode(prompter.continuation(whole, " Paris, France")) == " Paris, France"
    with pytest.raises(
        Unusable, match=r"joining 'Paris' to the prompt changes its last tokens, from \[' '\] to \[' Paris'\]"
    ):
        prompter.continuation(cut, "Paris")


def test_an_empty_continuation_drops_its_item_and_a_missing_space_is_warned_of(lab):
    items = [ITEMS[0] | {"prompt": "It is", "text": "so"}, ITEMS[1] | {"text": ""}]
    record = lab.run("score", items, candidates={}, continuations={"answer": "{text}"})
    assert lab.rows("SELECT item, dropped FROM items WHERE dropped NOTNULL") == [
        ("i1", "continuations.answer: '' has no token")
    ]
    assert "1 items, such as 'i0', have no space between their prompt and continuations.answer" in record.warnings[0]


def test_candidates_of_several_tokens_point_to_continuations(lab):
    with pytest.raises(RunError, match=r"'\(A\)' is no single token \('continuations' takes any length\)"):
        lab.run("score", candidates={"a": "(A)", "b": "(B)"})


@pytest.mark.parametrize(("option", "by"), [(" {text}", "sum"), (" {text}", "per_token"), ("({letter})", "sum")])
def test_the_likeliest_of_any_number_of_options_is_the_answer(lab, option, by):
    (record,) = submit(choice_spec(lab, {"option": option, "by": by}), lab.store)
    right = []
    for item in QUESTIONS:
        texts = [option.format(letter=letter, text=text) for letter, text in zip("ABCD", item["choices"], strict=False)]
        scores = {
            text: plain_logprob(lab, item["prompt"], text) / (len(text) if by == "per_token" else 1) for text in texts
        }
        gold, order = texts[item["right"]], sorted(scores, key=scores.get, reverse=True)
        rows = lab.rows(f"SELECT candidate, rank, log_odds FROM scores WHERE item = '{item['name']}'")
        names = [*"ABCD"[: len(texts)], "answer"]
        assert [row[:2] for row in rows] == [
            (name, order.index(text) + 1) for name, text in zip(names, [*texts, gold], strict=True)
        ]
        odds = scores[gold] - math.log(sum(math.exp(score) for text, score in scores.items() if text != gold))
        assert rows[-1][2] == pytest.approx(odds, abs=2e-3)
        right.append(order[0] == gold)
    assert (
        record.cells[0].accuracy == pytest.approx(sum(right) / 3) == lab.rows("SELECT accuracy FROM cells('job')")[0][0]
    )


def test_a_stored_choice_is_not_reused_for_another_right_option_or_comparison(lab):
    submit(choice_spec(lab, " {text}"), lab.store)
    with pytest.raises(InputError, match="the options of item 'four' has changed"):
        submit(choice_spec(lab, " {text}", [QUESTIONS[0], QUESTIONS[1] | {"right": 0}]), lab.store)
    with pytest.raises(InputError, match="multiple_choice changed"):
        submit(choice_spec(lab, {"option": " {text}", "by": "per_token"}), lab.store)


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        ("score", {"candidates": {}}, "'candidates' is missing. Give it, 'continuations' or 'multiple_choice'"),
        ("score", {"continuations": {"answer": "x"}}, "'answer' is a candidate and is a continuation"),
        ("score", {"multiple_choice": " {text}"}, "needs 'items.options'"),
        ("score", {"multiple_choice": " {choices}"}, "must have {letter} or {text}"),
        ("score", {"continuations": {"long": "x" * 9999}}, "item 'i0': continuations.long: the prompt is too long"),
        ("score", {"metrics": {"harm": "kl"}}, r"Add 'record: \[kl\]'"),
        ("score", {"metrics": {"kl": "1"}, "record": ["kl"]}, "Rename the metric"),
        ("generate", {"continuations": {"a": "b"}}, "It is for 'kind: score'"),
        ("read", {"readout": {}, "record": ["kl"]}, "'kind: read' does not"),
    ],
)
def test_what_cannot_be_scored_is_refused(lab, kind, fields, message):
    with pytest.raises(InputError, match=message):
        validate(lab.spec(kind, **fields), lab.store)


def test_generated_text_has_its_divergence_and_older_clean_rows_count_as_zero(lab):
    formats = {"raw": {"template": "{prompt}", "chat": False, "max_new_tokens": 6}}
    lab.run("generate", ITEMS[:2], formats=formats)
    contrasts = {"harm": {"of": "ablated - clean", "metric": "kl"}}
    record = lab.run("generate", ITEMS[:2], formats=formats, conditions=ABLATED, record=["kl"], contrasts=contrasts)
    ((mean,),) = lab.rows("SELECT avg(kl) FROM generations WHERE condition = 'ablated'")
    assert [cell.kl for cell in record.cells] == pytest.approx([0, mean]) and record.contrasts[
        0
    ].estimate == pytest.approx(mean)
    assert mean > 0 and not lab.rows("FROM edits")
