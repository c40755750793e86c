"""Programs written for release 8520ff7 still work. `8520ff7.txt` lists its modules, names, members and parameters."""

import inspect
import pickle
import re
import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest
from engines import ablation, every_edit, prompt

from jsvc.schemas.old_names.old_to_new import OLD_TO_NEW
from jsvc.schemas.runtime.trials import digest

RELEASED = Path(__file__).with_name("8520ff7.txt").read_text().splitlines()
# In a process of its own, since a program that uses old paths gives functions their old signatures.
CHECK = (
    "import sys, test_old_names; sys.exit('\\n'.join(filter(test_old_names.is_broken, test_old_names.RELEASED)) or 0)"
)
source_of = cache(inspect.getsource)


def has_member(owner, member):
    """On the class, or set on its instances."""
    if isinstance(old := inspect.getattr_static(owner, member, None), sys.modules["jsvc.schemas.old_names"]._OldMember):
        return hasattr(owner, member) or has_member(owner, old._new)
    assigned = re.compile(rf"self\.{member}\b(: [^=\n]*|, [^=\n]*)? = ")
    ours = [base for base in owner.__mro__ if base.__module__.startswith("jsvc")]
    return hasattr(owner, member) or any(
        member in inspect.get_annotations(base) or assigned.search(source_of(base)) for base in ours
    )


def is_broken(line):
    module, name, member, parameters = re.fullmatch(r"([\w.]+):?(\w*)\.?(\w*)(\(.*\))?", line).groups()
    found = import_module(f"jsvc.{module}")
    if name and isinstance(found := getattr(found, name, sys), ModuleType):
        return True
    if member and not has_member(found, member):
        return True
    if not parameters:
        return False
    now = inspect.signature(getattr(found, member) if member else found).parameters.values()
    now = [p for p in now if p.name not in ("self", "_cls") and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    ordered, _, keywords = (re.findall(r"\w+", part) for part in parameters.partition("*"))
    required = {p.name for p in now if p.default is p.empty}
    names = [p.name for p in now]
    return names[: len(ordered)] != ordered or not required <= {*ordered, *keywords} <= set(names)


def test_every_released_name_imports_and_takes_its_released_parameters():
    folders = [str(Path(__file__).parent), *sys.path]
    result = subprocess.run([sys.executable, "-c", f"import sys; sys.path = {folders}; {CHECK}"], capture_output=True)
    assert not result.returncode, result.stderr.decode()


def test_that_check_can_fail():
    assert is_broken("storage.store:Shop") and is_broken("storage.store:Store.sell")
    assert is_broken("storage.store:Store.record(name)") and not is_broken("storage.store:Store.record(job)")


def test_the_table_has_only_released_names():
    paths = {line.partition("(")[0] for line in RELEASED}
    assert {old for old in OLD_TO_NEW if old.partition("(")[0] not in paths} == {
        "service.driver:_run_stage",  # The released tests use these.
        "service.driver:private_cluster",
        "service.cluster:_QUIET",
        "workers.fitter:Fitter._decoder",
        "workers.hooked:HookedEngine._decoder",
    }


def test_an_old_program_plans_a_job_by_the_old_names_and_keywords(lab):
    from jsvc.jobs.part import Part
    from jsvc.jobs.planning import Plan
    from jsvc.schemas.conditions import Swap, parts_of
    from jsvc.schemas.reading import read_specs
    from jsvc.storage.store import Store

    swap = Swap(edit="swap", source="{middle}", target="{other}", layers="2-3")
    (job,) = Plan(
        read_specs(lab.spec("score", conditions={"swap": swap.model_dump()})), Store(lab.store), False
    ).settled
    assert job.survey().part(label="tiny").trials == 8 and isinstance(job.parts[0], Part)
    assert parts_of(job.spec.conditions["swap"]) == [swap]


def test_an_old_module_can_be_starred_patched_and_unpickled(monkeypatch):
    from jsvc.service.cluster import timeouts

    names = {}
    exec("from jsvc.service.patience import *", names)
    assert (names["Patience"], names["patience_seconds"]) == (timeouts.Timeouts, timeouts.patience_seconds)
    monkeypatch.setattr("jsvc.service.patience.patience_seconds", lambda: 7)
    assert timeouts.patience_seconds() == 7
    monkeypatch.undo()
    assert timeouts.patience_seconds is names["patience_seconds"]
    assert pickle.loads(b"cjsvc.service.patience\nPatience\n.") is timeouts.Timeouts
    with pytest.raises(ImportError):
        from jsvc.service.patience import Impatience  # noqa: F401


@pytest.mark.parametrize(
    "module", ["analysis.verdicts", "service.terminal", "service.patience", "storage.store", "schemas.spec"]
)
def test_old_names_cost_no_import_of_torch_or_ray(module):
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.modules.update(torch=None, ray=None); import jsvc.{module}"],
        check=True,
    )


def test_every_edit_has_the_hash_that_the_release_stored():
    edits = every_edit(prompt(6))
    names = list(edits)
    released = {name: edits[name] for name in names[: names.index("fixed control") + 1]}  # New edits go after it.
    assert digest(released, ablation(), ablation(guard=0), ablation(protect=True)) == "57de303f086f3474f45132026e2c6372"
