"""Every source that the spec declares has its class, its phrase and its keys."""

import pyarrow as pa
import pytest

from jsvc.prompts.items import read_items
from jsvc.prompts.sources.item_source import source_of
from jsvc.schemas.spec.items_spec import SOURCES, ItemsSpec

# By key: what a spec writes after it, its name in messages, and its phrase in the methods paragraph.
EXAMPLES = {
    "path": ("/data/a.csv", "'/data/a.csv'", "a.csv"),
    "bundled": ("two-hop", "'two_hop'", "jsvc's model-written set two_hop"),
    "dataset": ("gsm8k", "'gsm8k'", "the data set gsm8k"),
    "generator": ("arithmetic", "'arithmetic'", "jsvc's generator of arithmetic"),
    "query": ("FROM generations", "the query", "a query over earlier results"),
}


@pytest.mark.parametrize("key", EXAMPLES)
def test_a_source_has_a_name_and_a_phrase(key):
    given, name, phrase = EXAMPLES[key]
    spec = ItemsSpec(**{key: given})
    assert source_of(spec).name == name
    assert spec.source.phrase(spec.model_dump(mode="json")) == phrase
    assert spec.source.reads_store == (key == "query")


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.key)
def test_a_declaration_names_fields_of_the_spec_and_has_a_class(source):
    assert {source.key, *source.takes} <= ItemsSpec.model_fields.keys()
    assert source_of(ItemsSpec.model_construct(**{source.key: "x"})).given == "x"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either 'path' or 'bundled' or 'dataset' or 'generator' or 'query'"),
        ({"bundled": "puns", "seed": 0}, "'seed' is only for a 'generator'. Remove it"),
        ({"dataset": "gsm8k", "count": 5}, "'count' is only for a 'generator'. To take fewer items, use 'limit'"),
        ({"query": "FROM scores", "columns": ["a"]}, "'columns' is only for a 'path' or a 'dataset'"),
    ],
)
def test_a_key_of_another_source_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ItemsSpec(**options)


def test_only_a_query_names_its_items_by_their_stored_key(tmp_path):
    (tmp_path / "a.csv").write_text("item,seed\nq7,3\n")
    rows = pa.table({"seed": [3], "item": ["q7"]})
    assert read_items(ItemsSpec(query="FROM generations"), lambda _: rows)[0].id == "q7/3"
    assert read_items(ItemsSpec(path=tmp_path / "a.csv"))[0].id == "0"
