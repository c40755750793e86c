"""Replies as models write them, by kind of difficulty. All are model-written."""

from fractions import Fraction
from pkgutil import iter_modules
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jsvc.analysis.grading import grade, graders, parse_gold
from jsvc.analysis.grading.declarations import Reply, declarations
from jsvc.analysis.grading.grader import Grader, grader_for
from jsvc.schemas.errors import InputError
from jsvc.schemas.spec.grade_spec import GradeSpec

seeded = settings(derandomize=True, deadline=None, max_examples=150)


def graded(by, gold, reply, opening="", truncated=False):
    return grade(by, parse_gold(by, gold), opening, reply, truncated)


def test_the_names_that_a_spec_can_give_are_the_files_of_the_graders():
    names = get_args(GradeSpec.model_fields["by"].annotation)
    assert sorted(names) == sorted(module.name for module in iter_modules(graders.__path__))
    for by in names:
        spec = GradeSpec.model_construct(by=by, gold="{answer}")  # Unchecked, as a grader may need an option.
        grader = grader_for(spec)
        assert isinstance(grader, Grader) and grader.spec is spec


@pytest.mark.parametrize(
    ("by", "gold", "reply", "right"),
    [
        ("text", "valid", "Is it valid? The second step fails. So the answer is invalid.", False),
        ("text", "True", "not False is True, and True and False is False. The answer is False.", False),
        ("text", "No", "The answer is no.", True),
        ("text", ") ]", "The answer is ) ]", True),
        ("number", "12", "The answer is 12 boxes for the 3 shelves.", True),
        ("number", "3.5", "It takes 3 1/2 hours.", True),
        ("number", "-4", "It falls to \u20134.", True),
        ("math", "2, 5", r"The roots are $\boxed{2}$ and $\boxed{5}$.", True),
        ("math", "5", r"It is \boxed{2} or \boxed{5}.", False),
        ("math", r"\frac{7}{2}", r"\boxed{3 1/2}", True),
        ("math", "10^{-18}", r"\boxed{10^{-19}}", False),
        ("choice", "C", "c) the Moon", True),
        ("choice", "A", "The best option is A since ice floats.", True),
        ("choice", "D", r"So it is \boxed{48} m, and the answer is (D).", True),
    ],
)
def test_replies_that_a_search_for_the_gold_answer_misgrades(by, gold, reply, right):
    assert graded(by, gold, reply).correct is right


@pytest.mark.parametrize("gold", ["0,125", "1,5", "1.234,5", "-0,500", "12,34", "1234,567", "1.234.567", "0{,}125"])
def test_a_comma_that_may_be_a_decimal_one_is_refused_in_the_gold_and_unread_in_a_reply(gold):
    for written in (gold, f"So it is\n#### {gold}", rf"\boxed{{{gold}}}"):
        with pytest.raises(InputError, match="ambiguous"):
            parse_gold("number", written)
    for reply in (f"It is {gold}.", f"The answer is {gold} kg", rf"\boxed{{{gold}}}"):
        assert graded("number", "125", reply).answer is None


ANSWERS = {"number": ("12", "7"), "math": ("12", "7"), "text": ("Paris", "Lyon"), "choice": ("B", "C")}
DECLARING = [
    "The answer is {}.",
    "so the final answer is: {}",
    "Therefore, the correct answer is **{}**.",
    "Final answer: {}",
    "**Final Answer:** {}",
    "**Answer**: {}",
    "ANSWER: {}",
    "### Final Answer\n\n{}",
    "#### Answer\n{}",
    "The answer is:\n\n**{}**",
    "The answer to the question is probably {}, because of step 3.",
    "The final answer is ${}$. I hope it is correct.",
    "Final answer:\n\\[\n{}\n\\]",
    '{{"answer": "{}"}}',
    "<answer>{}</answer>",
    "#### {}",
    "\\boxed{{{}}}",
    "The answer is $\\boxed{{{}}}$.",
]


@pytest.mark.parametrize("by", ANSWERS)
@pytest.mark.parametrize("form", DECLARING)
def test_every_grader_takes_the_last_declaration_in_any_form(by, form):
    gold, other = ANSWERS[by]
    for earlier in ("It could be {}.", "The answer is {}. No.", r"\boxed{{{}}}. No."):
        assert graded(by, gold, f"{earlier.format(other)}\n{form.format(gold)}").correct
        assert not graded(by, gold, f"{earlier.format(gold)}\n{form.format(other)}").correct


@pytest.mark.parametrize("by", ANSWERS)
@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("The answer is not {gold}.", False),
        ("The answer isn't {gold}.", False),
        ("The answer cannot be {gold}.", False),
        ("I don't think the answer is {gold}.", False),
        ("It is not {gold}.", False),
        ("The answer is {gold}. No, the answer is not {gold}.", False),
        ("The answer is {other}, not {gold}.", False),
        ("The answer is {gold}, not {other}.", True),
        ("The answer is not {other} but {gold}.", True),
        ("The answer is {gold}. The answer is not {other}.", True),
        ("It is {gold}, not {other}.", True),
        ("The answer is {gold} or {other}.", False),
        ("The answer is either {other} or {gold}.", False),
        ("The answer is {gold}, or maybe {other}.", False),
        ("The answer is {gold} and {other}.", False),
        ("The answer is {other} or the answer is {gold}.", False),
        ("It is {other} or {gold}.", False),
        (r"\boxed{{{other}}} or \boxed{{{gold}}}", False),
        (r"$\boxed{{{other}}}$, or possibly $\boxed{{{gold}}}$", False),
        (r"\boxed{{{other}}} and \boxed{{{gold}}}", False),
        (r"\boxed{{{gold}}} and \boxed{{{gold}}}", True),
        (r"\boxed{{{gold}}} or \boxed{{{gold}}}", True),
        (r"\boxed{{{other}}}, or rather \boxed{{{gold}}}", True),
        (r"\boxed{{{other}}} no, \boxed{{{gold}}}", True),
        (r"\boxed{{{other}}}. Wait, that is wrong. \boxed{{{gold}}}", True),
        (r"\boxed{{{gold}}}, not \boxed{{{other}}}", True),
        (r"\boxed{{{gold}}}. I put it in \boxed{{}} as asked.", True),
        ("The answer is {other}. Wait, no, it's {gold}.", True),
        ("The answer is {gold}. Let me check that the answer is correct: {other} fails.", True),
        ("The answer is {gold}. So the answer is consistent with step 3.", True),
        ("The answer is {gold}. If the answer is {other}, step 3 fails.", True),
        ("The answer is {gold}. You might think the answer is {other}.", True),
        ("The answer is {gold}. A common wrong answer is {other}.", True),
        ("The answer is {gold}. I hope this answer is helpful!", True),
        ("The answer is {gold}.\nExplanation of the answer: {other} fails.", True),
        ("My first answer is {other}, but that fails.\nAnswer - {gold}", True),
        ("The answer is {gold}.\n#### Step 3\nThat rules out {other}.", True),
    ],
)
def test_every_grader_knows_denials_hedges_corrections_and_remarks(by, reply, right):
    gold, other = ANSWERS[by]
    assert graded(by, gold, reply.format(gold=gold, other=other)).correct is right


@pytest.mark.parametrize("by", ANSWERS)
def test_a_prefill_declares_what_the_model_goes_on_with_and_the_prompts_examples_declare_nothing(by):
    gold, other = ANSWERS[by]
    for opening in ("The answer is", "Q: Which?\nAnswer:", "Final answer: **"):
        assert graded(by, gold, f" {gold}. Some say {other}.", opening).correct
        assert not graded(by, gold, f" {other}. Some say {gold}.", opening).correct
    examples = f"Q: One?\nThe answer is {gold}.\n\\boxed{{{gold}}}\n#### {gold}\nQ: Two?\n"
    assert not graded(by, gold, "no idea", examples).correct
    working = f" Let us work through all the 3 steps in turn.\nThat gives {gold}."
    assert graded(by, gold, working, "Q: Which?\nAnswer:").correct


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("The answer is 3 + 4 = 7.", "7"),
        ("The answer is 7 = 3 + 4.", "7"),
        ("The answer is 3 cats + 4 dogs = 7 pets in 2 homes.", "7"),
        ("The answer is 7 (3 + 4), as step 2 shows.", "7"),
        ("The answer is x = 7 when y = 2.", "7"),
        (r"The answer is $\frac{1}{3} \approx 0.33$.", "1/3"),
        ("The answer is 3 + 4.", None),
        ("The answer is 3\u20134 hours.", None),
        ("The answer is 3 to 4.", None),
        ("The answer is less than 4.", None),
        ("The answer is between 3 and 4.", None),
        (r"The answer is $2\sqrt{3}$.", None),
        ("The answer is 2 hours or 120 minutes.", "2"),
        ("The answer is 2 hours or 3 hours.", None),
        ("The answer is 0.5 or 1/2.", "0.5"),
        ("3 and 5 make it. The answer is eight.", "8"),
        ("Final answer: She makes $18 from 9 eggs.", "18"),
        ("Final answer: After 3 days, **18** of the 20 are left.", "18"),
        ("Answer: 16 - 7 = 9 eggs.\n9 * 2 = 18 dollars.", "18"),
        ("The answer is found by adding 3 and 4, giving 7.", "7"),
        (r"\boxed{18}, which is \boxed{\text{B}}", "18"),
        (r"It is 18? \boxed{\text{impossible}}", None),
        ("It takes 3\u20134 hours.", "4"),
        ("The total\u20144 apples", "4"),
        ("It is negative 4.", "-4"),
        ("It takes 3½ hours.", "3.5"),
        ("It is -¾.", "-0.75"),
        ("It takes 2 and 1/4 hours.", "2.25"),
        ("It is 12 cm^2.", "12"),
        ("It is 12 cm².", "12"),
        ("It is 2^10.", None),
        (r"\boxed{\frac14}", "0.25"),
        ("It is 1,00,000 rupees.", "100000"),
        ("It is 2 \u00d7 10⁻⁷.", "0.0000002"),
        (r"\boxed{1.5 \times 10^{20}}", "150000000000000000000"),
        (r"\boxed{0.333333}", "0.333333"),
    ],
)
def test_the_number_that_a_reply_gives(reply, answer):
    assert graded("number", "1/3", reply) == (answer, answer == "1/3", None)


def test_a_repeated_declaration_that_the_limit_cut_short_gives_way_to_the_whole_one():
    assert graded("number", "18", "The answer is 18. The answer is 18. The answer is 1", truncated=True).correct


@pytest.mark.parametrize(
    ("gold", "reply", "right"),
    [
        ("2, 5", r"\boxed{5}, \boxed{2}", True),
        ("2, 5", r"\(\boxed{x = 2}\) and \(\boxed{x = 5}\)", True),
        ("2, 5", r"$x = \boxed{2}$ or $x = \boxed{5}$", True),
        ("2, 5", r"It is \boxed{2} or \boxed{5}.", False),
        ("2, 5", r"\boxed{2}, \boxed{5}, and \boxed{7}", False),
        ("2, 5", "The answer is 2 and 5.", True),
        (r"Roots $\boxed{2}$ and $\boxed{5}$.", r"\boxed{2, 5}", True),
        ("5", r"Half is \boxed{2.5}, and the whole is \boxed{5}.", True),
        ("0.5", r"\boxed{\frac12} or \boxed{0.5}", True),
        ("7", "The answer is 3 + 4 = 7.", True),
        ("12", "The answer is 12 boxes for the 3 shelves.", True),
        ("x^2 + 1", "The answer is x^2 + 1 for all 3 cases.", True),
        (r"\sqrt{2}", r"\boxed{\sqrt{2}}, so the answer is about 1.41.", True),
        (r"\text{east}", "She turns 3 times. The answer is east.", True),
        ("3.5", "It takes 3 1/2 hours.", True),
        ("-3.5", "\\boxed{\u20133½}", True),
        ("3 1/2", r"\boxed{1.5}", False),
        ("-4", "It falls to \u20134.", True),
        (r"90^\circ", "The answer is 90°.", True),
        ("1000", r"\boxed{1\,000}", True),
        ("5", r"We get \boxed{5}. Note that the answer is $> 0$.", True),
        (".35", "So the answer is $.35$.", True),
        (r"11,\! 100", r"So the answer is $11,\! 100$.", True),
        ("125", r"\boxed{0,125}", False),
        ("0.0000001", r"\boxed{0.0000002}", False),
        ("0.0000001", r"\boxed{0}", False),
        ("0.0000001", r"\boxed{1e-7}", True),
        ("0.0000001", r"\boxed{10^{-7}}", True),
        ("0.1234567", r"\boxed{0.1234568}", False),
        ("1", r"\boxed{1.0000001}", False),
        (r"1.6 \times 10^{-19}", r"\boxed{1.7 \times 10^{-19}}", False),
        (r"1.6 \times 10^{-19}", r"\boxed{16 \cdot 10^{-20}}", True),
        ("(1, 10^{-18})", r"\boxed{(1, 10^{-19})}", False),
        (r"\frac{1}{2^{99}}", r"\boxed{\frac{1}{2^{100}}}", False),
        ("10^{30}", r"\boxed{10^{30} + 1}", False),
        (r"\frac{1}{3}", r"\boxed{0.333333}", True),
        (r"\frac{1}{3}", r"\boxed{0.333}", False),
        (r"(\frac{1}{3}, 2)", r"\boxed{(0.333333, 2)}", True),
        (r"\sqrt{2}", r"\boxed{1.414214}", True),
        (r"\frac{1}{3000000}", r"\boxed{0.000000333333}", True),
        (r"\frac{1}{3000000}", r"\boxed{0.0000004}", False),
        ("0.125", r"\boxed{12.5\%}", True),
    ],
)
def test_math_reads_lists_and_compares_at_any_magnitude(gold, reply, right):
    assert graded("math", gold, reply)[1:] == (right, None)


@pytest.mark.parametrize(
    ("gold", "reply", "right"),
    [
        ("Paris", "The answer is the city of Paris, on the Seine.", True),
        ("Paris", "The answer is the capital of France, Paris.", True),
        ("France", "The answer is Paris, the capital of France.", False),
        ("Paris", "Is it Paris? I can't tell.", False),
        ("He", "The answer is helium (He).", True),
        ("St. Louis", "The answer is St. Louis.", True),
        ("Kennedy", "The answer is John F. Kennedy.", True),
        ("correct", "The answer is correct.", True),
        ("valid", "The answer is not valid.", False),
        ("not guilty", "The answer is not guilty.", True),
        ("No", "no, it isn't.", True),
        ("No", "The answer is NO because it sinks.", True),
        ("no", "There is no way to tell.", False),
        ("no", "Yes, there is no doubt.", False),
        ("Yes", "Yes, there is no doubt.", True),
        ("True", "not False is True, and True and False is False.", False),
        ("False", "not False is True, and True and False is False.", True),
        ("True", "B = not False and True and False = not False and True and", False),
        ("True", "A = True and True = True and True = True and", False),
        ("IN", "The answer is in the middle.", False),
        ("IN", "The answer is in.", True),
        ("(A)", "So the answer is (A).", True),
        ("(A)", "(A) fails, so the answer is (B) a dog.", False),
        (") ]", 'We need ")", "]". So the answer is ) ].', True),
        (") ]", "The answer is `)]`", True),
        (") ]", " ) ]\n\nInput: (", True),
        (") ]", "The answer is ) ] ].", False),
        (") ]", "The answer is ] ).", False),
        (") ]", "The answer is ( [ ( ) ]", False),
        ("] }", r"\boxed{] \}}", True),
        ("> }", "The answer is **> }**.", True),
        (">", "1: < ; stack: <\n2: > ; stack: empty", False),
        ("ant bee cow", "So the answer is ant bee cow.", True),
        ("ant bee cow", "The sorted list is: ant, bee, cow", True),
        ("ant bee cow", "Final answer:\n1. ant\n2. bee\n3. cow", True),
        ("ant bee cow", "So the answer is ant bee cow dog.", False),
        ("ant bee cow", "So the answer is ant, bee, cow, dog.", False),
        ("ant bee cow", "So the answer is ant bee cow in.", False),
        ("ant bee cow", "So the answer is a ant bee cow.", False),
        ("ant bee cow", "So the answer is ant cow bee.", False),
        ("ant bee cow", "ant bee cow dog", False),
        ("bee cow", "The answer is ant bee cow.", False),
        ("not or when", "The answer is not or when.", True),
        ("blue whale", "The answer is the blue whale.", True),
    ],
)
def test_text_is_right_only_where_the_reply_asserts_the_gold(gold, reply, right):
    assert graded("text", gold, reply).correct is right


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("(c) the Moon", "C"),
        ("c. the Moon", "C"),
        ("The answer is c, since it orbits.", "C"),
        ("The answer is a.", "A"),
        ("The answer is (i).", "I"),
        ("The answer is I because it orbits.", "I"),
        ("The answer is J", "J"),
        ("The answer is, I think, B.", "B"),
        ("The answer is B, I think.", "B"),
        ("Answer: I am not sure", None),
        ("Answer: A large moon", None),
        ("I would pick A since it floats.", "A"),
        ("The answer is the Moon (C).", "C"),
        ("The answer is (A) Mars or (B) Venus.", None),
        ("The answer is A/B.", None),
        ("The answer is B. A is wrong.", "B"),
        ("A) is wrong. B) is correct.", "B"),
        ("A) Mars\nB) Venus\nC) Earth", None),
        (r"The answer is (D), \boxed{48}.", "D"),
        (r"It is \boxed{48}, which is option D.", "D"),
        (r"\boxed{\textbf{(C)}\ 48}", "C"),
        (r"\boxed{48 \text{ J}}", None),
        ("It is 48 J at 20 °C.", None),
    ],
)
def test_the_letter_that_a_reply_gives(reply, answer):
    assert graded("choice", "(A)", reply) == (answer, answer == "A", None)


@pytest.mark.parametrize("by", ["number", "math"])
@pytest.mark.parametrize(
    ("reply", "value", "misread"),
    [
        ("The answer is 3 million.", "3000000", "3"),
        ("It comes to $2.5 billion in all.", "2500000000", "2.5"),
        ("The answer is **1,200** thousand.", "1200000", "1200"),
        (r"\boxed{3 \text{ million}}", "3000000", "3"),
        ("The answer is 2 and a half million.", "2500000", "2"),
        ("The answer is 4 hundred thousand.", "400000", "400"),
        ("The answer is 3 millionaires.", "3", "3000000"),
        ("The answer is 3 and a half hours.", "3.5", "3"),
        ("The answer is minus 4.", "-4", "4"),
        (r"\boxed{- 4}", "-4", "4"),
        ("We add 20 and 5. So the answer is twenty-five.", "25", "5"),
        ("There are 3 kinds. So the answer is eight apples.", "8", "3"),
        ("The answer is 12. Note that the answer is two digits.", "12", "2"),
        ("The answer is 12. The answer is one number.", "12", "1"),
        ("The answer is six months.", "6", "1"),
        ("The answer is two million.", "2000000", "2"),
        ("The answer is 3.14 to 2 decimal places.", "3.14", "2"),
        ("The answer is 3 - 4 = -1.", "-1", "3"),
    ],
)
def test_words_that_change_a_value_are_part_of_the_number(by, reply, value, misread):
    assert graded(by, value, reply).correct
    assert not graded(by, misread, reply).correct


@pytest.mark.parametrize("by", ["number", "math"])
@pytest.mark.parametrize(
    "reply",
    [
        *("The answer is 3\u20134.", "The answer is 3-4 hours.", "The answer is 3 to 4.", "\\boxed{3\u20134}"),
        *(
            r"\boxed{\pm 4}",
            r"\boxed{4x}",
            r"\boxed{x < 4}",
            "The answer is 3 squared.",
            "The answer is three quarters.",
        ),
    ],
)
def test_a_declared_range_or_formula_is_none_of_its_numbers(by, reply):
    assert not any(graded(by, gold, reply).correct for gold in ("3", "4", "-1"))


@pytest.mark.parametrize(
    ("by", "gold", "reply", "right"),
    [
        ("number", "3", "The answer is 3 hours and 20 minutes.", False),
        ("number", "4", "Answer: It takes between 3 and 4 hours.", False),
        ("number", "5", "The answer is 5 \u00b1 0.1.", True),
        ("number", "3 million", "The answer is 3,000,000.", True),
        ("math", "-1", "It takes 3\u20134 hours.", False),
        ("math", "3-4", "The answer is 3\u20134.", True),
        ("math", r"\frac{\sqrt{3}}{2}", "So the answer is \u221a3/2.", True),
        ("text", "ant bee cow", "Final answer: ant, bee, and cow", True),
        ("text", "ant bee cow", "Final answer: ant, bee, cow, and doe", False),
        ("choice", "A", "The correct answer is A water expands", True),
        ("choice", "C", "The answer is A rise in heat, option (C).", True),
        ("choice", "A", "The answer is: A force acts on the ball.", False),
        ("choice", "A", "The answer is a force.", False),
        ("choice", "D", "The answer is vitamin D.", False),
        ("choice", "D", "The answer is (D) either (A) or (B).", True),
        ("choice", "B", "The answer is <B>", True),
        ("choice", "B", "Option A: too small.\nOption B: correct.\nOption C: too large.", True),
    ],
)
def test_what_stands_beside_an_answer_decides_how_it_reads(by, gold, reply, right):
    assert graded(by, gold, reply).correct is right


@pytest.mark.parametrize(
    ("by", "gold"), [("choice", "Vitamin C"), ("choice", "World War I"), ("number", "2x"), ("number", "<5")]
)
def test_a_gold_answer_that_only_contains_a_letter_or_number_is_refused(by, gold):
    with pytest.raises(InputError, match="is not one"):
        parse_gold(by, gold)


DISTRACTIONS = [
    *("Paris", "Lyon", "12", "7", "-", "3/4", "(B)", "C", "A", "I", "or", "not", "if", ",", ".", "\n", "**", "$", "="),
    *("the answer is", "Answer:", "####", r"\boxed{7}", r"\boxed{C}", "{", "}", "wait, it's"),
]


@seeded
@given(
    st.lists(st.sampled_from(DISTRACTIONS)).map(" ".join),
    st.sampled_from(DECLARING),
    st.sampled_from(["number", "text", "choice"]),
)
def test_whatever_comes_before_it_a_declaration_is_the_answer(distraction, form, by):
    gold, other = ANSWERS[by]
    assert graded(by, gold, f"{distraction} so far. Done.\n\n{form.format(gold)}").correct
    assert not graded(by, gold, f"{distraction} so far. Done.\n\n{form.format(other)}").correct


@seeded
@given(
    st.integers(1, 10**12),
    st.sampled_from([1, 2, 3, 7, 8, 125, 10**9]),
    st.sampled_from(["", *"-\u2010\u2011\u2012\u2013\u2014\u2212\uff0d"]),
    st.sampled_from(["{}", "It is {} kg.", "The answer is {} for 3 of them.", r"\boxed{{{}}}", "#### {}"]),
)
def test_every_spelling_of_a_rational_reads_as_it(top, bottom, sign, form):
    whole, rest = divmod(top, bottom)
    spellings = [f"{top}/{bottom}", rf"\frac{{{top}}}{{{bottom}}}", f"{top}\u2044{bottom}"]
    spellings += [f"{whole} {rest}/{bottom}", rf"{whole}\dfrac{{{rest}}}{{{bottom}}}"]
    if 10**9 % bottom == 0:
        billionths = top * 10**9 // bottom
        decimal = f"{whole:,}.{billionths % 10**9:09}"
        spellings += [decimal.replace(",", separator) for separator in ("", ",", "{,}", r"\,", " ", "\u202f")]
        spellings += [f"{billionths}e-9", rf"{billionths} \times 10^{{-9}}"]
    for spelling in spellings:
        gold = parse_gold("number", sign + spelling)
        assert Fraction(gold) == Fraction(-top if sign else top, bottom)
        assert grade("number", gold, "", form.format(sign + spelling), False).correct


@pytest.mark.parametrize("loop", ["The answer is correct ", r"\boxed{", r"\boxed{1} and ", "#### ", "Answer:\n- a\n"])
def test_the_declarations_of_a_looping_reply_do_not_overlap(loop):
    """So each part of the reply is read once, however many declarations it has."""
    reply = "The answer is 12. " + loop * (100_000 // len(loop))
    found = declarations(Reply(reply))
    assert found[-1].parts == ("12",)
    assert sum(len(part) for declaration in found for part in declaration.parts) <= len(reply)
