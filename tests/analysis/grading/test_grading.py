import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jsvc.analysis.grading import grade, parse_gold
from jsvc.schemas.errors import InputError

BOX = "The answer is \\boxed{"


@pytest.mark.parametrize(
    ("opening", "text", "truncated", "answer"),
    [
        ("", "3 apples and then 18.", False, "18"),
        ("", r"\boxed{7}, no: \boxed{1,250.50} in 3 days", False, "1250.5"),
        ("", r"\boxed{\$1{,}000}", False, "1000"),
        ("", r"\boxed{x = -007}", False, "-7"),
        ("", r"\boxed{12 \text{ cm}^2}", False, "12"),
        ("", r"\boxed{-\frac{3}{4}}", False, "-0.75"),
        ("", r"\boxed{2\frac{1}{3}}", False, "7/3"),
        ("", r"\boxed{16 \times 2}", False, None),
        ("", r"\boxed{\sqrt{2}}", False, None),
        ("", "she loses -$5", False, "-5"),
        ("", "pages 9-14", False, "14"),
        ("", "1,2,3", False, "3"),
        ("", "1/0", False, None),
        ("", "#### 72\nQuestion 2:", False, "72"),
        ("", "#### 1. First step\nSo it is 5", False, "5"),
        ("", "I do not know.", False, None),
        pytest.param("", "9" * 5000, True, None, id="endless digits"),
        (BOX, "18} because 9 + 9", True, "18"),
        (BOX, "18", False, "18"),  # The stop string took the brace.
        (BOX, "18", True, None),  # It might have become 180.
        (BOX + "1", "8}", False, "18"),
        ("Use \\boxed{} for 2 + 3. ", "It is 5", False, "5"),
        ("What is 2 + 3? ", "No idea", False, None),
        ("", r"<think>\boxed{7}</think> 8", False, "8"),
        ("", r"<think>\boxed{7}", True, None),
        ("<think>\n", r"\boxed{7}", True, None),
        ("<think>\n", "7</think>No idea", False, None),
        ("<think></think>", "8", False, "8"),
        ("", "<|channel>thought 7", True, None),
    ],
)
def test_the_number_is_that_of_the_final_answer(opening, text, truncated, answer):
    assert grade("number", "18", opening, text, truncated) == (answer, answer == "18", None)


@pytest.mark.parametrize(
    ("gold", "text", "correct"),
    [
        ("Paris", " paris.", True),
        ("New York", 'It is "New  York".', True),
        ("Kraków", "Krakow", True),
        ("北京", "首都是北京。", True),
        ("Paris", " Parisian", False),
        ("Rome", r"Not Rome: \boxed{\text{Paris}}", False),
        ("Rome", "<think>Rome</think>Paris", False),
        ("5", "-5", False),
        ("5", "5.5", False),
        ("C", "C++", False),
        ("C++", "It is C++.", True),
        ("C++", "It is C.", False),
        ("काम", "कीमा", False),
        ("Paris", "", False),
    ],
)
def test_text_is_right_when_the_final_answer_has_the_golds_words(gold, text, correct):
    assert grade("text", parse_gold("text", gold), f"Is it {gold}? ", text, False).correct is correct


@pytest.mark.parametrize(
    ("gold", "parsed"), [("1,250", "1250"), ("18.0", "18"), ("9 - 4 = 5\n#### -3", "-3"), ("1e-05", "0.00001")]
)
def test_a_gold_number_may_be_written_in_many_ways(gold, parsed):
    assert parse_gold("number", gold) == parsed


@pytest.mark.parametrize(
    ("by", "gold"),
    [
        *(("number", gold) for gold in ("Paris", "3 or 4", r"2\sqrt{x}")),
        *(("math", gold) for gold in (" ", "?", r"\frac{1}{")),
        *(("choice", gold) for gold in ("2", "A or B", "Paris")),
        ("text", " ? "),
    ],
)
def test_a_gold_answer_that_nothing_could_match_is_refused(by, gold):
    with pytest.raises(InputError, match="gold answer"):
        parse_gold(by, gold)


@given(st.fractions(max_denominator=50))
def test_a_number_reads_the_same_as_gold_and_as_an_answer(value):
    gold = parse_gold("number", str(value))
    assert parse_gold("number", gold) == gold
    assert grade("number", gold, BOX, f"{value}}}", False).correct
    assert not grade("number", gold, BOX, f"{value + 1}}}", False).correct


@given(
    st.lists(st.sampled_from([*"{}-/.,= 0\uff19e", "12", r"\boxed{", r"\frac", "<think>", "</think>", "####"])).map(
        "".join
    )
)
def test_any_reply_gets_a_grade(text):
    answer, correct, _ = grade("number", "12", "", text, False)
    assert correct == (answer == "12")


def test_the_number_grader_agrees_with_gsm8ks_published_labels(shared):
    verdicts = []
    for line in (shared / "data/gsm8k_graded/example_model_solutions.jsonl").read_text().splitlines():
        row = json.loads(line)
        gold = parse_gold("number", row["ground_truth"].rpartition("A:")[2])
        for solution in (value for value in row.values() if isinstance(value, dict)):
            verdicts.append(grade("number", gold, "", solution["solution"], False).correct == solution["is_correct"])
    assert (len(verdicts), verdicts.count(False)) == (5276, 0)


@pytest.mark.parametrize(
    ("opening", "text", "answer"),
    [
        ("", " b.", "B"),
        ("", "**B**", "B"),
        ("", "(C) because A is wrong", "C"),
        ("", "A is tempting, but the answer is B.", "B"),
        ("", "Answer: A\nNo, wait. Answer: (D)", "D"),
        ("", "A pun, so I would say B", "B"),
        ("", r"Not A: \boxed{\text{B}}", "B"),
        ("Pick A or B. " + BOX, "B}", "B"),
        ("Pick A or B. ", "No idea", None),
        ("", "A river bank", None),
        ("", "The answer is a bank", None),
        ("", "The answer is A or B", None),
        ("", "Either B or C", None),
        ("", "In the U.S.A. it varies", None),
        ("", "<think>B</think>", None),
    ],
)
def test_a_choice_is_the_one_letter_that_the_reply_settles_on(opening, text, answer):
    assert grade("choice", parse_gold("choice", "(b)"), opening, text, False) == (answer, answer == "B", None)


@pytest.mark.parametrize(
    ("gold", "opening", "text", "answer", "correct"),
    [
        (r"$\frac{1}{2}$", "", r"so \boxed{0.5}", "0.5", True),
        (r"Hence $\boxed{2\sqrt{2}}$.", BOX, r"\sqrt{8}} since", r"\sqrt{8}", True),
        ("025", "", "It comes to 25.", "25", True),
        ("(1, 2)", "", r"\boxed{(2, 1)}", "(2, 1)", False),
        ("7", "", r"\boxed{7}, no: \boxed{8}", "8", False),
        ("7", "", r"<think>\boxed{7}</think>\boxed{8}", "8", False),
        ("7", "", r"<think>\boxed{7}</think>I give up", None, False),
        ("7", "", r"<think>\boxed{7}", None, False),
        ("7", "What is 7? ", "No idea", None, False),
        ("7", "", r"\boxed{\frac{}}", None, False),
    ],
)
def test_math_compares_the_final_answer_by_value(gold, opening, text, answer, correct):
    assert grade("math", parse_gold("math", gold), opening, text, False) == (answer, correct, None)


def test_a_hanging_comparison_is_cut_off_even_in_a_worker_thread_and_the_next_one_works(monkeypatch):
    with ThreadPoolExecutor(1) as thread, monkeypatch.context() as patch:
        patch.setattr("jsvc.analysis.grading.math_verify_process.SECONDS", 0.5)
        hanging = thread.submit(grade, "math", "2", "", r"\boxed{9^{9^{9^{9}}}}", False).result()
    assert hanging == ("9^{9^{9^{9}}}", False, "cut off after 0.5 s")
    assert grade("math", "2", "", r"\boxed{\frac{4}{2}}", False).correct


@pytest.mark.slow
def test_the_math_grader_accepts_math500s_solutions_and_not_their_neighbours(shared):
    rows = list(map(json.loads, (shared / "data/math500/test.jsonl").read_text().splitlines()))
    golds = [parse_gold("math", row["answer"]) for row in rows]

    def accepted(pairs):
        return [grade("math", gold, "", row["solution"], False).correct for gold, row in pairs]

    matching = accepted(zip(golds, rows, strict=True))
    other = accepted(pair for pair in zip(golds[1:] + golds[:1], rows, strict=True) if pair[0] != pair[1]["answer"])
    print(f"own {sum(matching)} of {len(matching)}, another's {sum(other)} of {len(other)}")
    assert len(matching) == 500 and sum(matching) >= 498 and sum(other) <= 0.01 * len(other)


@pytest.mark.parametrize(
    ("gold", "reply", "right"),
    [("IN", "in the middle", False), ("IN", "It is IN.", True), ("A", "a story", False), ("He", "'he'", True)],
)
def test_a_symbol_is_not_found_in_an_ordinary_word_of_the_same_letters(gold, reply, right):
    assert grade("text", gold, "", reply, truncated=False).correct == right
