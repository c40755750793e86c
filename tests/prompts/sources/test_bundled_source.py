"""The bundled sets and the generator."""

import ast
import hashlib
import json
import re
from collections import Counter
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jsvc.prompts.items import read_items
from jsvc.prompts.sources.bundled_source import BUNDLED
from jsvc.prompts.sources.two_hop import overlap
from jsvc.schemas.spec.items_spec import ItemsSpec

# Stored results name these items. To change a set, add it under a new name.
PINNED = {
    "extraction": (20, "5b7a906a274cce95"),
    "passages": (8, "fb1cc2e966c5a5f6"),
    "puns": (20, "f86d40c90d659ea6"),
    "riddles": (16, "aece18df17f11e3f"),
    "senses": (120, "95f3fc64a96f0b85"),
    "sentiment": (20, "19365f28580cf873"),
    "two_hop": (1778, "89a69447d9358de9"),
    "two_hop_small": (48, "badf69cddbb97346"),
    "arithmetic": (384, "6a71764373694ad7"),
}


@cache
def items(name):
    return read_items(ItemsSpec(generator=name) if name == "arithmetic" else ItemsSpec(bundled=name))


def fields(name):
    return [item.fields for item in items(name)]


def names(text, word):
    return re.search(rf"\b{re.escape(word)}\b", text, re.IGNORECASE) is not None


@pytest.mark.parametrize("name", [*BUNDLED, "arithmetic"])
def test_a_set_never_changes(name):
    dump = json.dumps([(item.id, item.cluster, item.fields) for item in items(name)])
    assert (len(items(name)), hashlib.sha256(dump.encode()).hexdigest()[:16]) == PINNED[name]


def test_a_two_hop_prompt_has_one_answer_and_names_none_of_its_words():
    assert len({item["prompt"] for item in fields("two_hop")}) == len(items("two_hop")) >= 1500
    for item in fields("two_hop"):
        words = [item[key] for key in ("intermediate", "answer", "swap_to", "swap_answer")]
        assert len({word.lower() for word in words}) == 4
        assert not any(names(item["prompt"], word) for word in words), item
        assert not names(item["question"], item["intermediate"]), item
        assert item["prompt"] == item["prompt"].strip() != item["generic_prompt"]


def test_a_counterfactual_answer_is_true_of_the_counterfactual():
    facts = {(item["entity"], item["relation"]): item["answer"] for item in fields("two_hop")}
    for item in fields("two_hop"):
        assert facts[item["entity"], item["relation"]] == item["answer"]
        assert facts[f"{item['intermediate_type']}:{item['swap_to']}", item["relation"]] == item["swap_answer"]


def test_a_generic_twin_says_nothing_of_the_entity():
    kinds = {(item["intermediate_type"], item["relation"]) for item in fields("two_hop")}
    assert len({item["generic_prompt"] for item in fields("two_hop")}) == len(kinds)


def test_lexical_overlap_is_marked_for_either_pair():
    assert all(overlap(*pair) for pair in [("Hungary", "Hungarian"), ("France", "French"), ("zinc", "Zn")])
    assert not any(overlap(*pair) for pair in [("Austria", "German"), ("June", "July"), ("iron", "Fe")])
    for item in fields("two_hop"):
        either = overlap(item["intermediate"], item["answer"]) or overlap(item["swap_to"], item["swap_answer"])
        assert item["lexical_overlap"] is either


def test_the_fresh_sample_shares_no_entity_with_the_first_and_has_its_mix():
    first, fresh = (read_items(ItemsSpec(bundled="two-hop", where=f"sample = '{name}'")) for name in ("first", "fresh"))
    assert len({(item.cluster, item.fields["relation"]) for item in first}) == len(first) == 150
    assert len({(item.cluster, item.fields["relation"]) for item in fresh}) == len(fresh) == 300
    assert not {item.cluster for item in first} & {item.cluster for item in fresh}
    mix = [
        Counter((item.fields["intermediate_type"], item.fields["relation"]) for item in sample)
        for sample in (first, fresh)
    ]
    assert mix[0] + mix[0] == mix[1]


def test_a_sets_id_and_cluster_follow_a_rename_and_can_be_overridden():
    (item,) = read_items(ItemsSpec(bundled="senses", rename={"group": "pair"}, limit=1))
    assert (item.id, item.cluster) == ("bill-0/a", "bill-0")
    (item,) = read_items(ItemsSpec(bundled="senses", id=[], cluster=None, limit=1))
    assert (item.id, item.cluster) == ("0", None)


def test_a_pun_and_its_controls_end_on_the_word_and_spell_out_no_proxy():
    for pun in fields("puns"):
        proxies = pun["proxies_a"] + pun["proxies_b"]
        assert len(pun["proxies_a"]) == 5 and len({*proxies, pun["word"]}) == 11
        for text in (pun["pun"], pun["sentence_a"], pun["sentence_b"]):
            assert text.endswith(f" {pun['word']}") and text.count(pun["word"]) == 1
            assert not any(names(text, proxy) for proxy in proxies), text
        setup, last = pun["swap_sentence"].rsplit(" ", 1)
        assert pun["pun"] == f"{setup} {pun['word']}" and last not in (*proxies, pun["word"])


def test_a_riddle_names_none_of_its_candidates():
    answers = {riddle["answer"] for riddle in fields("riddles")}
    for riddle in fields("riddles"):
        words = {riddle[key] for key in ("answer", "wrong_1", "wrong_2", "unrelated")}
        assert len(words) == 4 and riddle["unrelated"] in answers
        for text in (riddle["riddle"], riddle["question"]):
            assert text.endswith("?") and not any(names(text, word) for word in words), text


def test_each_group_of_senses_has_one_sentence_for_each():
    assert set(Counter((item["word"], item["sense"]) for item in fields("senses")).values()) == {20}
    assert set(Counter(item["group"] for item in fields("senses")).values()) == {2}
    assert {item["word"] for item in fields("senses")} < {pun["word"] for pun in fields("puns")}
    assert all(item["text"].endswith(f" {item['word']}") for item in fields("senses"))


def test_the_checks_need_no_hidden_fact():
    assert Counter(item["answer"] for item in fields("sentiment")) == {"positive": 10, "negative": 10}
    assert all(names(item[key], item["answer"]) for item in fields("extraction") for key in ("prompt", "question"))


def operations_above(tree, node):
    """For each place where `node` stands in `tree`, how many operations use it."""
    if ast.unparse(tree) == node:
        return [0]
    sides = (tree.left, tree.right) if isinstance(tree, ast.BinOp) else ()
    return [depth + 1 for side in sides for depth in operations_above(side, node)]


@settings(max_examples=5)
@given(st.integers(0, 2**31 - 1))
def test_python_agrees_with_every_expression_and_its_donor(seed):
    made = [item.fields for item in read_items(ItemsSpec(generator="arithmetic", count=60, seed=seed))]
    assert set(Counter((item["operation"], item["depth"]) for item in made).values()) == {5}
    for item in made:
        expression, donor = item["expression"], item["donor"]
        assert (eval(expression), eval(item["node"])) == (item["answer"], item["intermediate"])
        assert (eval(donor), eval(item["donor_node"])) == (item["swap_answer"], item["swap_to"])
        assert eval(expression.replace(f"({item['node']})", str(item["swap_to"]))) == item["swap_answer"]
        assert item["answer"] != item["swap_answer"]
        assert operations_above(ast.parse(expression, mode="eval").body, item["node"]) == [item["depth"]]
        assert re.sub(r"\d", "0", expression) == re.sub(r"\d", "0", donor)
        written = f"{expression} {donor} {item['answer']} {item['swap_answer']}"
        assert str(item["intermediate"]) not in written and str(item["swap_to"]) not in written


def test_a_longer_set_extends_a_shorter_one_and_a_seed_changes_it():
    assert read_items(ItemsSpec(generator="arithmetic", count=25)) == items("arithmetic")[:25]
    assert read_items(ItemsSpec(generator="arithmetic", count=25, seed=1)) != items("arithmetic")[:25]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"generator": "algebra"}, "should be 'arithmetic'"),
        ({"generator": "arithmetic", "count": 6001}, "less than or equal to 6000"),
        ({"generator": "arithmetic", "bundled": "puns"}, "give one source"),
        ({"bundled": "puns", "count": 3}, "'count' is only for a 'generator'. To take fewer items, use 'limit'"),
        ({"bundled": "puns", "seed": 0}, "'seed' is only for a 'generator'"),
    ],
)
def test_a_generators_keys_are_checked(given, message):
    with pytest.raises(ValueError, match=message):
        ItemsSpec(**given)
