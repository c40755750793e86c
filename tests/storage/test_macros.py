import pytest

from jsvc.schemas.errors import InputError
from jsvc.schemas.runtime.records import JobRecord, ModelRecord
from jsvc.schemas.runtime.trials import Key
from jsvc.storage import sql
from jsvc.storage.store import Store


def row(item, form="raw", condition="clean", seed=0, **columns):
    return Key(item, form, condition, seed)._asdict() | columns


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    store.save_record(JobRecord(job="j", kind="generate", models=[ModelRecord(model="m", provenance={"depth": 11})]))
    store.replace("items", "j", {"m": [{"item": "a"}, {"item": "b"}, {"item": "gone", "dropped": "a filter"}]})
    right = {("a", "clean", 0): 1, ("b", "clean", 0): 1, ("gone", "clean", 0): 0}
    right |= {("a", "control", 0): 1, ("a", "control", 1): 0, ("b", "control", 0): 1, ("b", "control", 1): 1}
    rows = [row(item, "raw", name, seed, correct=bool(value)) for (item, name, seed), value in right.items()]
    store.commit("generations", "j", "m", "u", [*rows, row("a", "chat", correct=False)])
    # The word arrives at layer 6 from position 5 on, and is written at 8. Layer 1 is noise, and position 9 a space.
    ranks = [
        row("a", concept="c", position=at, layer=layer, content=at < 9, progress=at / 10, written=at >= 8)
        | {"rank": 2 if layer == 1 and at == 9 else 3 if layer >= 6 and 5 <= at < 9 else 500}
        for at in range(10)
        for layer in (1, 5, 6, 7)
    ]
    store.commit("ranks", "j", "m", "u", ranks)
    return store


@pytest.fixture(params=["query", "connect"])
def ask(request, store):
    if request.param == "connect":
        return lambda text: sql.connect(store).sql(text).fetchall()
    return lambda text: [tuple(value.values()) for value in sql.query(store, text).to_pylist()]


def test_a_paired_difference_averages_seeds_and_leaves_out_dropped_items(ask):
    assert ask("FROM paired_difference('j', 'control', 'raw.clean')") == [("m", 2, 0.75, 1.0, -0.25, 0, 1)]
    assert ask("SELECT condition, trials, accuracy FROM cells('j') WHERE format = 'raw'") == [
        ("clean", 2, 1.0),
        ("control", 4, 0.75),
    ]


def test_ranks_by_band_arrival_and_stage(ask):
    assert ask("SELECT rank FROM best_ranks('j') UNION ALL SELECT rank FROM best_ranks('j', 5, 6)") == [(2,), (3,)]
    assert ask("SELECT layer FROM arrivals('j')") == [(6,)]
    assert ask("SELECT stage, top_share FROM chain_stages('j')") == [(1, 0), (2, 0), (3, 0.5), (4, 1), (5, 1)]
    assert ask("SELECT max(stage) FROM chain_stages('j', before_written := true)") == [(4,)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("paired('j', 'control', 'clean')", "several formats"),
        ("paired('j', 'contorl', 'raw.clean')", "no trial in the cell contorl"),
        ("paired('j', 'control', 'raw.claen')", "no trial in the cell raw.claen"),
        ("cells('k')", "no job k"),
        ("chain_stages('k')", "no job k"),
    ],
)
def test_a_slip_is_an_error_and_not_an_empty_answer(store, text, cause):
    with pytest.raises(InputError, match=cause):
        sql.query(store, f"FROM {text}")
