import pytest
from studies import changed, study

from jsvc.jobs.experiment.routing import route
from jsvc.jobs.planning import Plan
from jsvc.schemas.errors import InputError
from jsvc.schemas.loading.spec_files import read_specs
from jsvc.schemas.runtime.trials import Generation
from jsvc.storage.store import Store


@pytest.fixture
def on_vllm(tmp_path, monkeypatch):
    monkeypatch.setattr("jsvc.jobs.experiment.routing.find_spec", lambda name: name)

    def cells(engine="auto", gpu=True, confirmatory=(), stored=()):
        (spec,) = read_specs(changed(study(tmp_path, "a/b"), {"engine": engine}))
        return {cell for cell, chosen in route(spec, dict(confirmatory), dict(stored), gpu).items() if chosen == "vllm"}

    return cells


def test_clean_cells_go_to_vllm_where_it_has_a_card_or_is_insisted_on(on_vllm):
    assert on_vllm() == on_vllm("vllm", gpu=False) == {"raw.clean", "chat.clean"}
    assert on_vllm(gpu=False) == on_vllm("hooked") == set()


def test_the_cells_of_confirmatory_contrasts_stay_on_one_engine(on_vllm):
    damage, formats = {"damage": ["raw.ablated", "raw.clean"]}, {"formats": ["chat.clean", "raw.clean"]}
    assert on_vllm(confirmatory=damage) == {"chat.clean"}
    assert on_vllm(confirmatory=formats) == {"raw.clean", "chat.clean"}
    assert on_vllm(confirmatory=formats | damage) == set()


def test_a_resumption_keeps_its_engines_or_is_refused(on_vllm):
    assert on_vllm(gpu=False, stored={"raw.clean": "vllm"}) == on_vllm(stored={"chat.clean": "hooked"}) == {"raw.clean"}
    with pytest.raises(InputError, match=r"engine: hooked would change the engine of 'raw\.clean'"):
        on_vllm("hooked", stored={"raw.clean": "vllm"})
    with pytest.raises(InputError, match="the confirmatory contrast 'damage' would change"):
        on_vllm(confirmatory={"damage": ["raw.ablated", "raw.clean"]}, stored={"raw.clean": "vllm"})


@pytest.fixture
def routed(tmp_path, model_folder, monkeypatch):
    """A job's one model run, planned as on a card with vLLM installed."""
    monkeypatch.setattr("jsvc.jobs.experiment.routing.find_spec", lambda name: name)

    def model_run(changes):
        specs = read_specs(changed(study(tmp_path, model_folder("llama"), items=3), changes))
        (job,) = Plan(specs, Store(tmp_path / "results"), gpu=True).settled
        job.reconcile_with_store()
        return job.model_runs[0]

    return model_run


def write_as_vllm(stage, unit):
    stage.commit(unit, [Generation(trial.key, "vllm", (1,), "e", "length", 0.0) for trial in unit.trials])


def cells_of(stage):
    return stage.setup.engine, {trial.key.cell for unit in stage.units for trial in unit.trials}


def test_without_vllm_its_cells_join_the_hooked_engines_stage_and_no_agreement_is_checked(routed):
    model_run = routed({"formats.chat": ..., "formats.raw.sampling": {"temperature": 1.0}})
    stages = model_run.stages()
    assert cells_of(next(stages)) == ("vllm", {"raw.clean"}) and model_run.do_without_vllm()
    hooked = next(stages)
    assert cells_of(hooked) == ("hooked", {"raw.clean", "raw.ablated", "raw.control"})
    assert sum(len(unit.trials) for unit in hooked.units) == model_run.trial_count


def test_a_cell_that_vllm_has_begun_is_never_finished_by_the_hooked_engine(routed):
    stage = next(routed({"formats.chat": ...}).stages())
    write_as_vllm(stage, stage.units[0])
    with pytest.raises(InputError, match=r"can't take over 'raw\.clean'"):
        routed({}).do_without_vllm()

    for unit in stage.units[1:]:
        write_as_vllm(stage, unit)
    assert (model_run := routed({})).do_without_vllm()
    assert (model_run.record.engines["raw.clean"], model_run.record.engines["chat.clean"]) == ("vllm", "hooked")
    assert not routed({"engine": "vllm"}).do_without_vllm()
