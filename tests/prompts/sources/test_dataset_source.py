import json
import os
import subprocess
import sys

import pytest
from hub_server import KNOWN, card, config, jsonl, parquet, serving
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st

from jsvc.prompts.items import pin, read_items
from jsvc.prompts.sources.hub_layout import data_files
from jsvc.schemas.errors import InputError
from jsvc.schemas.spec.items_spec import ItemsSpec

LONG = "length(text) > 600"
SHARDS = [f"wikitext-103-raw-v1/train-0000{n}-of-00002.parquet" for n in range(2)]


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with serving(tmp_path / "home", monkeypatch) as hub:
        yield hub


def read(dataset, **options):
    return read_items(pin(ItemsSpec(dataset=dataset, **options), None))


def ids(dataset, **options):
    return [item.id for item in read(dataset, **options)]


def named(*names):
    """Files of one row, which holds the file's name."""
    return {name: (parquet if name.endswith("parquet") else jsonl)([{"file": name}]) for name in names}


@pytest.mark.parametrize(
    ("dataset", "options", "first", "cluster", "field", "value"),
    [
        ("gsm8k", {}, "0", None, "question", "main test"),
        ("gsm8k", {"config": "socratic", "split": "train"}, "0", None, "question", "socratic train"),
        ("math500", {}, "test/algebra/1.json", None, "level", 1),
        ("aime2024", {}, "60", None, "answer", "025"),
        ("gsm-symbolic", {"offset": 1}, "1/0", "1", "question", "main: 1 + 0?"),
        ("gsm-symbolic", {"config": "p1"}, "0/0", "0", "question", "p1: 0 + 0?"),
        ("gsm-symbolic", {"config": "p2", "rename": {"id": "template"}}, "0/0", "0", "question", "p2: 0 + 0?"),
        ("gsm-symbolic", {"id": [], "cluster": None, "offset": 4}, "4", None, "instance", 1),
        ("wikitext", {"offset": 1}, "1", None, "text", " = Rhine = \n"),
    ],
)
def test_a_known_name_stands_for_a_split_and_its_ids(dataset, options, first, cluster, field, value):
    item = read(dataset, **options)[0]
    assert (item.id, item.cluster, item.fields[field]) == (first, cluster, value)


def test_a_pinned_spec_holds_all_that_was_chosen_and_survives_its_dump(hub):
    pinned = pin(ItemsSpec(dataset="gsm-symbolic", rename={"id": "template"}), None)
    assert (pinned.id, pinned.cluster) == (["template", "instance"], "template")
    assert pinned.revision == hub.revisions["apple/GSM-Symbolic", "main"][0]
    assert ItemsSpec.model_validate(pinned.model_dump(mode="json")) == pinned
    other = pin(ItemsSpec(dataset="HuggingFaceH4/aime_2024"), None)
    assert (other.config, other.split, other.id) == ("default", "train", [])
    assert hub.downloads.count("main/test.jsonl") == 0


def test_a_resumed_job_keeps_its_revision_unless_the_spec_names_one(hub):
    spec = ItemsSpec(dataset="gsm-symbolic")
    earlier = pin(spec, None).model_dump(mode="json")
    new = hub.push("apple/GSM-Symbolic", {"main/test.jsonl": jsonl([{"id": 9, "instance": 9}])})
    assert len(read_items(pin(spec, earlier))) == 6
    assert pin(ItemsSpec(dataset="apple/GSM-Symbolic", config="p1"), earlier).revision == earlier["revision"]
    assert pin(ItemsSpec(dataset="gsm-symbolic", revision="main"), earlier).revision == new
    for unrelated in (None, earlier | {"dataset": "gsm8k"}, {"path": "/items.jsonl"}):
        assert [item.id for item in read_items(pin(spec, unrelated))] == ["9/9"]
    bundled = ItemsSpec(bundled="passages")
    assert pin(bundled, earlier) is bundled


def test_a_data_set_may_be_csv(hub):
    hub.push("lab/set", {"questions.csv": b"Prompt,Answer\nWhy?,007\n", "requirements.txt": b"torch"})
    assert [item.fields for item in read("lab/set")] == [{"prompt": "Why?", "answer": "007"}]


def test_rows_are_numbered_across_shards_and_a_limit_spares_the_later_ones(hub):
    assert ids("wikitext", where=LONG, limit=2) == ["3", "7"]
    assert SHARDS[0] in hub.downloads and SHARDS[1] not in hub.downloads
    assert ids("wikitext", where=LONG, offset=1) == ["7", "11"]


@pytest.mark.parametrize(
    ("header", "files", "options", "expected"),
    [
        (None, ["b.jsonl", "a.jsonl", "dataset_infos.json", "load.py"], {}, ["a.jsonl", "b.jsonl"]),
        (None, ["a.jsonl", "summary.csv", "requirements.txt"], {}, 1),
        (None, ["train.jsonl", "dev.jsonl", "latest.jsonl"], {"split": "validation"}, ["dev.jsonl"]),
        (None, ["data/test/a.jsonl", "data/train/a.jsonl"], {"split": "test"}, ["data/test/a.jsonl"]),
        (None, [f"data/{s}-00000-of-00001.parquet" for s in ("test_hard", "test")], {"split": "test_hard"}, 1),
        (None, ["en/test.jsonl", "fr/test.jsonl"], {"config": "fr"}, ["fr/test.jsonl"]),
        ([config("x", test=["z.jsonl", "*.jsonl"])], ["a.jsonl", "z.jsonl", "old/a.jsonl"], {}, ["z.jsonl", "a.jsonl"]),
        ([config("x", test="./d/**")], ["d/e/a.jsonl", "d/README.md", "a.jsonl"], {}, 1),
        ([{"config_name": "x", "data_files": "a.jsonl"}], ["a.jsonl", "b.jsonl"], {"split": "train"}, 1),
        ([{"config_name": 2024, "data_dir": "d"}], ["d/test.jsonl", "test.jsonl"], {"config": "2024"}, 1),
        ([config("x", test="b.jsonl"), config("y", test="a.jsonl") | {"default": True}], ["a.jsonl", "b.jsonl"], {}, 1),
    ],
)
def test_any_data_set_is_laid_out_by_its_card_or_its_file_names(hub, header, files, options, expected):
    hub.push("lab/set", named(*files) | ({"README.md": card(*header)} if header else {}))
    expected = files[:1] if expected == 1 else expected
    assert [item.fields["file"] for item in read("lab/set", **options)] == expected
    assert set(hub.downloads) - {"README.md", ".gitattributes"} == set(expected)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (KNOWN["openai/gsm8k"], {}, "several configs, so give 'config'. Choose from: main, socratic"),
        (KNOWN["openai/gsm8k"], {"config": "mian"}, "no config 'mian'. Did you mean 'main'"),
        (KNOWN["openai/gsm8k"], {"config": "main"}, "several splits, so give 'split'. Choose from: train, test"),
        (KNOWN["openai/gsm8k"], {"config": "main", "split": "dev"}, "no split 'dev'. Choose from: train, test"),
        (named("a.jsonl"), {"revision": "v9"}, "can't download the data set at revision 'v9'"),
        (named("set.py"), {}, "a loading script is never run"),
        (named("train.jsonl", "train.parquet"), {}, "both .jsonl and .parquet"),
        (named("a.xml") | {"README.md": card(config("x", test="*.xml"))}, {}, "a.xml': items are read from"),
        (named("a.jsonl") | {"README.md": card(config("x", test="b-*"))}, {}, "has no files"),
        (named("a.jsonl") | {"README.md": card(config("x", test=["a.jsonl", "b.jsonl"]))}, {}, "its file 'b.jsonl'"),
        (named("a.jsonl") | {"README.md": card("main")}, {}, "README.md can't be read"),
        (named("a.jsonl") | {"README.md": b"---\nconfigs: [\n---\n"}, {}, "README.md can't be read"),
        ({"a.parquet": b"version https"}, {}, "can't read 'lab/set/a.parquet' as Parquet"),
        ({"a.jsonl": b"{}\n{"}, {}, "'lab/set/a.jsonl': line 2: not valid JSON"),
        (named("a.jsonl") | {"b.jsonl": named("a.jsonl")["a.jsonl"]}, {"id": "file"}, "from 'lab/set/a.jsonl': line 1"),
    ],
)
def test_a_data_set_that_cannot_be_read_is_refused_with_the_cause(hub, files, options, message):
    hub.push("lab/set", files)
    with pytest.raises(InputError, match=message) as caught:
        read("lab/set", **options)
    assert len(str(caught.value)) < 450 and "\n" not in str(caught.value)


def test_a_failed_download_gives_the_remedy(hub):
    with pytest.raises(InputError, match=r"'lab/gone': can't download the data set \(404.*Check its id"):
        read("lab/gone")
    hub.refused.add(SHARDS[1])
    with pytest.raises(InputError, match=r"can't download its file .*00001-of-00002.*403.*hf auth login"):
        read("wikitext")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "GSM8K"}, "Did you mean 'gsm8k'"),
        ({"dataset": "gsm-symbolic-p1"}, "A variant goes in 'config'"),
        ({"dataset": "../items.jsonl"}, "a file in 'path'"),
        ({"dataset": "gsm8k", "bundled": "passages"}, "give one source"),
        ({"bundled": "passages", "split": "test"}, "'split' is only for a 'dataset'"),
        ({"dataset": "gsm-symbolic", "rename": ["id"]}, "rename"),
    ],
)
def test_a_bad_source_is_refused_by_the_spec(options, message):
    with pytest.raises(ValueError, match=message):
        ItemsSpec(**options)


def test_what_one_process_fetched_another_reads_offline(hub):
    script = (
        "import json; from jsvc.prompts.items import *; spec = pin(ItemsSpec(dataset='gsm8k'), None);"
        "print(json.dumps([spec.revision, read_items(spec)[0].fields['question']]))"
    )
    expected = [hub.revisions["openai/gsm8k", "main"][0], "main test"]
    for offline in "01":
        environment = os.environ | {"HF_HUB_OFFLINE": offline}
        result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, timeout=120)
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout) == expected
        hub.push("openai/gsm8k", {})


def test_offline_a_file_that_was_never_fetched_is_an_error_and_not_fewer_items(hub, monkeypatch):
    hub.push("lab/set", named("a.jsonl", "b.jsonl"))
    read("lab/set", limit=1)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert ids("lab/set", limit=1) == ["0"]
    for dataset in ("lab/set", "gsm8k"):
        with pytest.raises(InputError, match=r"can't download .*HF_HUB_OFFLINE"):
            read(dataset)


@pytest.mark.parametrize("more", [[], ["README.md"]])
def test_a_cache_without_a_listing_is_read_offline(hub, monkeypatch, more):
    folder, commit = hub.cache / "datasets--Salesforce--wikitext", "ab" * 20
    files = {f"snapshots/{commit}/{name}": KNOWN["Salesforce/wikitext"][name] for name in SHARDS + more}
    for name, content in (files | {"refs/main": commit.encode()}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert pin(ItemsSpec(dataset="wikitext"), None).revision == commit
    assert ids("wikitext", where=LONG) == ["3", "7", "11"]
    (folder / "snapshots" / commit / SHARDS[0]).unlink()
    with pytest.raises(InputError, match=r"can't download its file .*00000-of-00002"):
        read("wikitext")


@given(st.integers(1, 30), st.data())
def test_any_shard_implies_the_others(count, data):
    shards = [f"d/train-{number:05}-of-{count:05}.parquet" for number in range(count)]
    assert data_files(data.draw(st.sets(st.sampled_from(shards), min_size=1))) == shards
    from_one = [f"d/train-{number + 1:05}-of-{count:05}.parquet" for number in range(count)]
    assert data_files(from_one) == from_one
