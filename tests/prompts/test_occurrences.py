import random

import pytest
from in_process import write_json

from jsvc.prompts.items import read_items
from jsvc.schemas.errors import InputError
from jsvc.schemas.spec.items_spec import ItemsSpec


def found(tmp_path, rows, limit=None, **occurrences):
    return read_items(ItemsSpec(path=write_json(tmp_path / "corpus.json", rows), occurrences=occurrences, limit=limit))


def test_each_text_stops_just_before_a_whole_phrase_and_the_longer_of_two_wins(tmp_path):
    rows = [{"text": "York? In New York City, new york, Yorkshire, York (C++).", "year": 1}]
    items = found(tmp_path, rows, of=["York", "New York", "New York City", "C++"])
    assert [(item.id, item.cluster, item.fields) for item in items] == [
        ("0@9", "0", {"year": 1, "text": "York? In", "phrase": "New York City"}),
        ("0@45", "0", {"year": 1, "text": "York? In New York City, new york, Yorkshire,", "phrase": "York"}),
        ("0@51", "0", {"year": 1, "text": "York? In New York City, new york, Yorkshire, York (", "phrase": "C++"}),
    ]


def test_a_row_can_name_its_own_phrase_as_where_a_model_was_asked_to_write_about_it(tmp_path):
    rows = [{"reply": "I like ice cream and Rome.", "asked": asked} for asked in ("Rome", "ice cream", "Oslo", "")]
    items = found(tmp_path, rows, of=["{asked}"], field="reply", characters=6)
    assert [(item.fields["text"], item.fields["phrase"]) for item in items] == [
        ("m and", "Rome"),
        (" like", "ice cream"),
    ]


@pytest.mark.parametrize("seed", range(10))
def test_most_and_limit_take_the_first_of_all_occurrences(seed, tmp_path):
    draw, phrases = random.Random(seed), ["a b", "c", "d"]
    rows = [{"text": "x " + " ".join(draw.choices(["a b", "c", "d", "cd", "a"], k=6))} for _ in range(8)]
    every = found(tmp_path, rows, of=phrases)
    for item in every:
        assert rows[int(item.cluster)]["text"].startswith(f"{item.fields['text']} {item.fields['phrase']}")
    seen = [item.fields["phrase"] for item in every]
    first_three = [item for n, item in enumerate(every) if seen[:n].count(seen[n]) < 3]
    assert found(tmp_path, rows, of=phrases, most=3) == first_three
    assert found(tmp_path, rows, 4, of=phrases) == every[:4]


def test_a_phrase_is_found_across_a_line_break(tmp_path):
    (item,) = found(tmp_path, [{"text": "In New\r\nYork"}], of=["New  York"])
    assert item.fields == {"text": "In", "phrase": "New York"}


def test_a_corpus_without_any_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"none of \['Rome'\] follows any text"):
        found(tmp_path, [{"text": "Rome is not rome."}], of=["Rome"])
