"""Estimates of a job that has not ended."""

import json

import pytest
from simulated import SimulatedRunner, spec_of
from studies import jsvc

from jsvc.service import report, status, submit


def never(trial):
    raise AssertionError("a user's function ran for `status`")


def interrupted(lab, **fields):
    shift = {"of": "ablated - control", "metric": "answer.logprob"}
    usual = {"contrasts": {"look": shift, "test": shift | {"confirmatory": True}}, "calibrate": None, "unit_size": 5}
    spec = spec_of(lab, clusters=100, k=[3], layers=[2], **usual | fields)
    with pytest.raises(KeyboardInterrupt):
        submit(spec, lab.store, runner=SimulatedRunner({"k=3 layers=2": -2}, stop_after=80))
    return spec


def test_status_and_the_report_estimate_a_fair_sample_and_hold_back_a_confirmatory_verdict(lab):
    spec = interrupted(lab)
    look, test = (record := status("job", lab.store)).contrasts
    ((expected, place),) = lab.rows(
        "SELECT 2 * avg(CASE WHEN condition LIKE 'ablated%' THEN logprob ELSE -logprob END), avg(item[:-2]::INT) "
        "FROM scores WHERE candidate = 'answer'"
    )
    assert 35 < place < 65  # The first 40 items would have a mean of 10.
    assert record.provisional and look.provisional and (look.n, look.verdict) == (40, "negative")
    assert look.estimate == test.estimate == pytest.approx(expected) and (test.verdict, test.p) == (None, None)
    for text in (jsvc("status", "job", "--store", lab.store).stdout, report("job", lab.store).read_text()):
        assert "Provisional: " in text and "negative (provisional)" in text and "judged at the job" in text
    assert json.loads(jsvc("status", "job", "--store", lab.store, "--json").stdout)["provisional"]
    assert not lab.rows("FROM contrasts") and not lab.rows("FROM metrics")

    submit(spec, lab.store, runner=SimulatedRunner({"k=3 layers=2": -2}))
    record = status("job", lab.store)
    assert (
        not record.provisional
        and [(row.n, row.verdict, row.provisional) for row in record.contrasts] == [(200, "negative", False)] * 2
    )


def test_a_provisional_estimate_runs_no_users_code_and_a_damaged_design_does_not_hide_the_state(lab):
    contrasts = {"own": {"of": "ablated", "metric": "own"}, "plain": "ablated - control"}
    interrupted(lab, metrics={"own": never}, contrasts=contrasts)
    record = status("job", lab.store)
    assert [row.contrast for row in record.contrasts] == ["plain"] and "Python functions" in record.result_warnings[0]
    (lab.store / "_jobs/job/design.json").write_text("{")
    record = status("job", lab.store)
    assert (record.state, record.contrasts) == ("interrupted", []) and "no estimates so far" in record.result_warnings[
        0
    ]
