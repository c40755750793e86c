"""The grader `regex`, from a reply to a job's report."""

import pytest
from experiments import ITEMS

from jsvc.analysis.grading.declarations import Reply
from jsvc.analysis.grading.grader import grader_for
from jsvc.schemas.spec.grade_spec import GradeSpec
from jsvc.service import InputError, regrade, report, submit, validate

ANSWER = r"Answer: (\w+)"


def graded(pattern, gold, text, opening=""):
    grader = grader_for(GradeSpec(by="regex", pattern=pattern, gold="{answer}"))
    return grader.grade(grader.parse_gold(gold), Reply.after_thinking(opening, text, False))[:2]


def job(lab, items=ITEMS[:3], **grade):
    raw = {"template": "{prompt}", "chat": False, "max_new_tokens": 6}
    return lab.spec("generate", items, formats={"raw": raw}, grade={"by": "regex", "gold": "{answer}"} | grade)


@pytest.mark.parametrize(
    ("pattern", "text", "answer"),
    [
        (ANSWER, "Answer: 7. No. Answer: 12", "12"),
        (ANSWER, "Answer: 12. No. Answer: 7", "7"),
        (ANSWER, "The answer is 12", None),
        (ANSWER, "<think>Answer: 12</think>Hm.", None),
        (ANSWER, "<think>Answer: 12", None),
        (r"\d{2}", "34 or 12 or 5", "12"),
        (r"(\d{1,3})-(\d)", "12-5", "12"),
        (r"Answer:(.+)", "Answer:  12 \nBye", "12"),
        (r"(\d+)|none", "12, or none", None),
    ],
)
def test_the_answer_is_the_last_match(pattern, text, answer):
    assert graded(pattern, " 12\n", text) == (answer, answer == "12")


@pytest.mark.parametrize(
    ("pattern", "opening", "text", "answer"),
    [
        (ANSWER, "Q: a\nAnswer: cat\nQ: b\nAnswer:", " dog", "dog"),
        (ANSWER, "Answer:", " cat. Answer: dog", "dog"),
        (ANSWER, "Q: a\nAnswer: dog\nQ: b\n", "Who knows?", None),
        (ANSWER, "Write as in Answer: dog", ". No.", None),
        (r"Answer:\s*(\w+)", "Q: b\nAnswer:\n", "dog", "dog"),
        (r"(?s)Answer:(.+)", "Answer: cat\nAnswer:", " dog", "dog"),
        (r"^.+", "It barks:", " dog\nQ: c", "dog"),
    ],
)
def test_a_prefill_may_begin_a_match_but_the_prompt_gives_no_answer(pattern, opening, text, answer):
    assert graded(pattern, "dog", text, opening) == (answer, answer == "dog")


@pytest.mark.parametrize("gold", [".*", "c.t", "(cat", "cat|dog", "Cat"])
def test_the_gold_answer_is_plain_text(gold):
    assert graded(".+", gold, "cat") == ("cat", False)
    assert graded(".+", gold, gold) == (gold, True)


def test_an_empty_gold_answer_is_refused():
    with pytest.raises(InputError, match="empty"):
        graded(ANSWER, " ", "")


@pytest.mark.parametrize(
    ("grade", "message"),
    [
        ({}, "needs a `pattern`"),
        ({"pattern": ""}, r"grade\.pattern"),
        ({"by": "text", "pattern": ANSWER}, "only for `by: regex`"),
        ({"pattern": "(a"}, r"grade\.pattern.*not a regular expression: missing \)"),
        ({"pattern": "a{99999999999}"}, "not a regular expression"),
    ],
)
def test_validate_refuses_a_missing_stray_or_broken_pattern(lab, grade, message):
    with pytest.raises(InputError, match=message):
        validate(job(lab, **grade), lab.store)


@pytest.mark.parametrize(
    "pattern", [r"\d{2}", r"\d{1,3}", "{answer}", "{answer:d}", "{a.b}", r"\N{EN DASH}", "{nothing}"]
)
def test_a_pattern_is_no_template(lab, pattern):
    (plan,) = validate(job(lab, pattern=pattern), lab.store)
    (plain,) = validate(job(lab, by="text"), lab.store)
    assert plan["warnings"] == plain["warnings"]


def test_a_job_is_graded_refuses_another_pattern_and_is_regraded_and_reported(lab):
    def rows():
        return lab.rows("SELECT text, answer, correct FROM generations ORDER BY item")

    (record,) = submit(job(lab, pattern=r"Answer: (\d{2})"), lab.store)
    assert record.state == "done"
    assert [row[1:] for row in rows()] == [(None, False)] * 3

    other = r"(?s)^\s*(?P<first>\S{1,3})"
    with pytest.raises(InputError, match=r"grade\.pattern changed.*jsvc regrade"):
        submit(job(lab, pattern=other), lab.store)

    firsts = [text.split()[0][:3] for text, *_ in rows()]
    golds = [*firsts[:2], "wrong"]
    spec = job(lab, [item | {"answer": gold} for item, gold in zip(ITEMS, golds, strict=False)], pattern=other)
    regrade("job", lab.store, spec)
    assert [row[1:] for row in rows()] == list(zip(firsts, [True, True, False], strict=True))
    assert submit(spec, lab.store)[0].state == "done"
    assert r"regular expression (?s)^\s*(?P&lt;first&gt;\S{1,3}) in a reply" in report("job", lab.store).read_text()


def test_a_field_that_only_the_patterns_braces_name_may_change(lab):
    def spec(note, condition):
        items = [item | {"note": note, "2": note} for item in ITEMS[:2]]
        return job(lab, items, pattern=r"{note}\d{2}") | {"conditions": {condition: {}}}

    submit(spec("old", "first"), lab.store)
    assert submit(spec("new", "second"), lab.store)[0].state == "done"
