"""Readouts: alone, beside other trials, at named positions, and along a stored chain."""

import json

import pytest
import tiny
import torch
import transformers
from experiments import ITEMS, Lab, token
from plain import Plain
from studies import jsvc, save

from jsvc.service import InputError, Reader, submit, validate

TRACK = {"middle": ["{middle}", "long"], "plus": ["+"]}
CHAT = {"chat": {"template": "{prompt}", "system": "Be brief, user."}}


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    config = transformers.Qwen3Config(**tiny.COMMON)
    return tiny.save_model(tmp_path_factory.mktemp("thinker"), config, template=tiny.THINKING_TEMPLATE)


def test_top_words_and_ranks_are_the_plain_lens_scores_under_the_word_mask(lab):
    record = lab.run("read", ITEMS[:2], readout={"layers": [1, 4], "top": 5, "track": TRACK})
    assert "'long'" in record.warnings[0]
    plain, tokenizer = Plain(lab.model, lab.matrices, tiny.VOCABULARY), tiny.tokenizer()
    is_word = torch.tensor([n < 256 and tokenizer.decode([n]).isalnum() for n in range(tiny.VOCABULARY)])
    tops = {row[:3]: row[3] for row in lab.rows("SELECT item, layer, position, top_ids FROM readouts")}
    ranks = {row[:4]: row[4] for row in lab.rows("SELECT item, layer, position, concept, rank FROM ranks")}
    for item in ITEMS[:2]:
        ids = tuple(tokenizer(item["prompt"]).input_ids)
        kept = is_word.index_fill(0, torch.tensor(token("+")), True)  # A tracked symbol is spared.
        for layer in (1, 4):
            scores = plain.lens_scores(layer, plain.forward(ids, None).states[layer]).masked_fill(~kept, -torch.inf)
            for position, row in enumerate(scores.detach()):
                assert tops.pop((item["name"], layer, position)) == row.topk(5).indices.tolist()
                best = max(row[token(item["middle"])], row[token(item["middle"].upper())])
                assert ranks[item["name"], layer, position, "middle"] == 1 + (row > best).sum()
                assert ranks[item["name"], layer, position, "plus"] == 1 + (row > row[token("+")]).sum()
    assert not tops


@pytest.mark.parametrize(
    ("positions", "expected"),
    [
        ("user", "A user, a bank; the Bank banks."),
        ({"in": "user", "index": -1}, "."),
        ({"in": "user", "index": "2:4"}, "us"),
        ({"word": "{word}", "token": "all"}, "Bank"),
        ({"word": "{word}", "token": "all", "occurrence": "first"}, "bank"),
        ({"word": "{word}", "occurrence": "all"}, "kk"),
        ({"word": "user", "occurrence": "all", "token": "all"}, "useruser"),  # Not the template's own "user".
        ("last", "\n"),
    ],
    ids=str,
)
def test_positions_in_a_chat_prompt(lab, positions, expected):
    items = [{"name": "a", "prompt": "A user, a bank; the Bank banks.", "word": "bank"}]
    lab.run("read", items, formats=CHAT, readout={"layers": 2, "positions": positions})
    assert lab.rows("SELECT string_agg(token, '' ORDER BY position) FROM readouts") == [(expected,)]


def test_user_means_the_last_turn_of_several_and_a_format_may_have_its_own_readout(lab):
    turns = [("user", "One"), ("assistant", "Two"), ("user", "{prompt}")]
    talk = {"messages": [{"role": role, "content": text} for role, text in turns]}
    formats = CHAT | {"talk": talk | {"readout": {"layers": 3, "positions": "user"}}}
    lab.run("read", ITEMS[:1], formats=formats, readout={"layers": 2, "positions": "last"})
    sql = "SELECT format, layer, string_agg(token, '' ORDER BY position) FROM readouts GROUP BY ALL ORDER BY 1"
    assert lab.rows(sql) == [("chat", 2, "\n"), ("talk", 3, ITEMS[0]["prompt"])]


def test_a_word_that_is_not_in_the_prompt_drops_the_item(lab):
    lab.run("read", ITEMS[:2], readout={"positions": {"word": "so"}})
    assert lab.rows("SELECT item, dropped FROM items ORDER BY 1") == [
        ("i0", "readout: positions: the word 'so' is not in the prompt"),
        ("i1", None),
    ]


def test_reading_beside_an_edit_changes_no_token_and_can_be_added_to_a_finished_job(lab, units):
    fields = {
        "formats": {"raw": {"template": "{prompt}", "chat": False, "max_new_tokens": 6}},
        "conditions": {"clean": {}, "gone": {"edit": "ablate", "words": ["{middle}"], "layers": "2-3"}},
    }
    readout = {"layers": 3, "positions": "generated", "track": {"middle": ["{middle}"]}}
    lab.run("generate", ITEMS[:3], **fields)
    lab.run("generate", ITEMS[:3], name="both", readout=readout, **fields)
    units.clear()
    lab.run("generate", ITEMS[:3], readout=readout, **fields)
    assert not any(trial.decoding.max_new_tokens for unit in units for trial in unit.trials)
    for table, columns in {"generations": "token_ids", "ranks": "position, rank"}.items():
        rows = f"SELECT item, condition, {columns} FROM {table} WHERE job = '{{}}' ORDER BY ALL"
        assert lab.rows(rows.format("job")) == lab.rows(rows.format("both")) != []
    read = "SELECT list(token_id ORDER BY position) = any_value(token_ids[:-2]) FROM readouts JOIN generations"
    assert lab.rows(f"{read} USING (job, item, condition) GROUP BY job, item, condition") == [(True,)] * 12


def test_a_chain_has_its_thinking_reply_progress_and_first_mention(tmp_path, thinker, units):
    lab, items = Lab(tmp_path, thinker), [{"name": "a", "prompt": "k?", "chain": "a b k c </think>k!"}]
    formats = {
        region: {"template": "{prompt}", "thinking": True, "prefill": "{chain}"}
        | {"readout": {"layers": 2, "positions": region, "track": {"answer": ["k"]}}}
        for region in ("thinking", "reply")
    }
    lab.run("read", items, formats=formats)
    rows = "SELECT token, content, progress, written FROM ranks JOIN readouts USING (format, position) WHERE format = "
    assert lab.rows(f"{rows} 'thinking' ORDER BY position") == [
        (letter, letter != " ", n / 8, n >= 4) for n, letter in enumerate("a b k c ")
    ]
    assert lab.rows(f"{rows} 'reply' ORDER BY position") == [("k", True, None, True), ("!", True, None, True)]


def test_a_later_job_reads_the_chains_that_an_earlier_one_wrote(lab, tmp_path):
    readout = {"layers": [2, 4], "positions": "generated", "track": {"middle": ["{middle}"]}}
    formats = {"chat": {"template": "{prompt}", "max_new_tokens": 7}}
    query = """
        SELECT item, fields->>'prompt' AS prompt, fields->>'middle' AS middle, token_ids[:-2] AS chain
        FROM generations JOIN items USING (job, model, item) WHERE job = 'job'"""
    specs = [
        lab.spec("generate", ITEMS[:3], formats=formats, readout=readout),
        lab.spec("read", {"query": query}, "later", readout=readout),
    ]
    specs[1]["formats"] = {"chat": {"template": "{prompt}", "prefill": "{chain}"}}
    assert validate(specs, lab.store)[1] == {"job": "later", "kind": "read", "waits": True}
    slip = save(tmp_path, specs[0], specs[1] | {"items": {"query": query.replace("token_ids", "tokens")}})
    result = jsvc("submit", slip, "--store", lab.store)
    assert result.exit_code == 2 and "tokens" in result.stderr and not lab.store.exists()

    submit(specs, lab.store, limit=2)
    assert [record.trials_done for record in submit(specs, lab.store)] == [3, 3]
    ranks = "SELECT * EXCLUDE (job) FROM ranks WHERE job = '{}' ORDER BY ALL"
    assert lab.rows(ranks.format("later")) == lab.rows(ranks.format("job")) != []


@pytest.mark.parametrize("query", ["FROM read_text('/etc/hostname')", "COPY (SELECT 1) TO 'x.csv'", "SELECT 1 LIMIT 0"])
def test_a_query_for_items_reaches_only_the_store_and_must_find_some(lab, query):
    with pytest.raises(InputError, match="items: query: "):
        lab.run("read", {"query": query}, readout={})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"readout": {"max_rows": 100}}, r"could store 4\d\d rows a model, and the limit is 100.*max_rows"),
        ({"readout": {"positions": "thinking"}}, "'prefill', and there is none"),
        ({"readout": {}, "formats": {"on": {"template": "?", "thinking": True}}}, "ignores 'thinking: true'"),
        ({"readout": {"layers": 5}}, "the lens has 1-4"),
        ({}, "'readout' is missing"),
    ],
)
def test_a_readout_that_cannot_be_made_is_refused(lab, fields, message):
    with pytest.raises(InputError, match=message):
        lab.run("read", **fields)


def test_reading_one_text_gives_a_jobs_rows_without_a_store(lab, tmp_path, monkeypatch):
    text = "{a} <b>\x1b[31m [red]x"
    lab.run("read", [{"name": "a", "prompt": text}], readout={"top": 5, "track": {"k": ["k"]}})
    monkeypatch.chdir(elsewhere := tmp_path / "..")
    before, arguments = (
        set(elsewhere.iterdir()),
        ["read", text, "--model", lab.model, "--lens", lab.lens, "--track", "k"],
    )
    grid = json.loads(jsvc(*arguments, "--json").stdout)
    for layer, position, top, rank in lab.rows(
        "SELECT layer, position, top_tokens, rank FROM readouts JOIN ranks USING (layer, position)"
    ):
        assert (grid["top"][str(layer)][position], grid["ranks"]["k"][str(layer)][position]) == (top, rank)
    shown = jsvc(*arguments).stdout
    assert "\x1b" not in shown and r"\x1b" in shown and set(elsewhere.iterdir()) == before

    reader = Reader(str(lab.model), lab.lens, layers="2-3")
    assert reader("one", top=2).layers == [2, 3] and "&lt;" in reader(text)._repr_html_()
    with pytest.raises(InputError, match="'long' is no single token"):
        reader("one", "long")
