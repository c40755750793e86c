"""A grader's option counts in all that is stored while it is set, and in nothing while it is not."""

from pathlib import Path

import pytest
from pydantic import Field

from jsvc.jobs.experiment.commit.grades import Grades
from jsvc.prompts.items import Item
from jsvc.schemas.errors import InputError
from jsvc.schemas.spec.grade_spec import GradeSpec
from jsvc.service import regrade, status, submit
from jsvc.storage.store import Store

PLAIN = {"gold": "{answer}", "by": "text"}


class WithOptions(GradeSpec):
    file: Path | None = None
    settings: dict[str, int] = Field({}, alias="as")


def fingerprint(spec):
    return Grades(spec, [Item("i", {"answer": "Paris"})]).fingerprint("i")


@pytest.mark.parametrize("spec", [GradeSpec(**PLAIN), WithOptions(**PLAIN), WithOptions(**PLAIN, file=None)])
def test_an_unset_option_leaves_the_dump_and_the_fingerprint_as_stored_jobs_have_them(spec):
    assert list(spec.model_dump().items()) == list(PLAIN.items())
    assert fingerprint(spec) == "e78e3ca8fba9c56a2f1ca2786a0e0c12"


def test_a_set_option_is_dumped_as_it_was_written_and_changes_the_fingerprint():
    written = [PLAIN | options for options in ({}, {"file": "a"}, {"file": "b"}, {"as": {"k": 1}})]
    specs = [WithOptions(**grade) for grade in written]
    assert [spec.model_dump() for spec in specs] == written
    assert len(set(map(fingerprint, specs))) == len(specs)


def test_a_job_that_was_graded_with_an_option_resumes_without_it_only_once_regraded(lab):
    raw = {"template": "{prompt}", "chat": False, "max_new_tokens": 1}
    spec = lab.spec("generate", formats={"raw": raw}, conditions={"clean": {}}, grade=PLAIN)
    (record,) = submit(spec, lab.store)
    decisions = status("job", lab.store).models[0].decisions
    record.models[0].decisions["raw.clean"]["grade.file"] = "a"
    Store(lab.store).save_record(record)
    with pytest.raises(InputError, match=r"grade\.file changed from 'a' to None.*jsvc regrade"):
        submit(spec, lab.store)
    assert regrade("job", lab.store, spec).record.models[0].decisions == decisions
    assert submit(spec, lab.store)[0].state == "done"
