"""Turns the specs of one file into their jobs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ..analysis.design import Family
from ..schemas.errors import NoItemsYet, about
from ..schemas.spec.kinds import Spec
from ..schemas.spec.kinds.assess_spec import AssessSpec
from ..schemas.spec.kinds.experiment_spec import ExperimentSpec
from ..schemas.spec.kinds.fit_spec import FitSpec
from ..schemas.spec.kinds.probe_spec import ProbeSpec
from ..storage.store import Store
from .assess.assess_job import AssessJob
from .experiment.experiment_job import ExperimentJob
from .fit.fit_job import FitJob
from .job import Job
from .probe.probe_job import ProbeJob
from .registration import registered_tests
from .resources.known_models import KnownModels


class Plan:
    """The jobs of one spec file, all planned before any runs, so that a slip in the last does not wait for the first.

    But a job whose items are a query may read what those before it will store. It is checked as far as the store
    allows, and planned again when its turn comes. So is a job that uses the lens or probe of one that waits.
    """

    def __init__(self, specs: Sequence[Spec], store: Store, gpu: bool) -> None:
        self._specs, self._store, self._gpu = specs, store, gpu
        self._known = KnownModels()
        self._experiments = [spec for spec in specs if isinstance(spec, ExperimentSpec)]
        self._confirmatory = sum(map(_confirmatory_contrasts, self._experiments))
        self.jobs: dict[str, Job[Any, Any]] = {}
        self.provisional: set[str] = set()
        """The names of the jobs that are planned again when their turn comes."""
        self.waiting: list[Spec] = []
        """The specs that can't be planned at all yet."""
        for spec in specs:
            if (spec.reads_store and spec is not specs[0]) or _uses(spec, self.provisional):
                self.provisional.add(spec.name)
            if spec.name not in self.provisional:
                self._plan(spec)
            elif not _uses(spec, {waiting.name for waiting in self.waiting}):
                with suppress(NoItemsYet):
                    self._plan(spec)
            if spec.name not in self.jobs:
                self.waiting.append(spec)
        self.tests = self._share_tests()
        """The confirmatory tests of the whole file, and never fewer than were registered."""

    def _share_tests(self) -> int:
        """Count the file's confirmatory tests, and tell each job. One that waits has one for each such contrast."""
        specs, jobs = self._experiments, self.jobs
        planned = sum(jobs[spec.name].tests if spec.name in jobs else _confirmatory_contrasts(spec) for spec in specs)
        size = max([planned, *(registered_tests(spec.registration) for spec in specs if self._confirmatory)])
        for job in self.jobs.values():
            if isinstance(job, ExperimentJob):
                job.join_family(Family(size, planned - job.tests))
        return size

    @property
    def settled(self) -> list[Job[Any, Any]]:
        """The jobs whose plans wait for no other job's results."""
        return [job for name, job in self.jobs.items() if name not in self.provisional]

    def in_turn(self) -> Iterator[Job[Any, Any]]:
        """Yield the jobs in order. Each must have run before the next is asked for.

        Where a job's items change the number of tests, those before it that have tests come again, to be judged anew.
        """
        for at, spec in enumerate(self._specs):
            if spec.name in self.provisional:
                self._plan(spec)
                before, self.tests = self.tests, self._share_tests()
                if self.tests != before:
                    yield from (job for earlier in self._specs[:at] if (job := self.jobs[earlier.name]).tests)
            yield self.jobs[spec.name]

    def _plan(self, spec: Spec) -> None:
        before = (other.name for other in self._specs[: self._specs.index(spec)])
        earlier = {name: self.jobs[name] for name in before if name in self.jobs}
        store, gpu, known = self._store, self._gpu, self._known
        with about(f"job {spec.name!r}"):
            if isinstance(spec, FitSpec):
                self.jobs[spec.name] = FitJob(spec, store, gpu, known)
            elif isinstance(spec, ProbeSpec):
                self.jobs[spec.name] = ProbeJob(spec, store, gpu, known)
            elif isinstance(spec, AssessSpec):
                fits = {name: job for name, job in earlier.items() if isinstance(job, FitJob)}
                self.jobs[spec.name] = AssessJob(spec, store, gpu, fits, known)
            else:
                self.jobs[spec.name] = ExperimentJob(spec, store, gpu, earlier, self._confirmatory, known)


def _confirmatory_contrasts(spec: ExperimentSpec) -> int:
    return sum(contrast.confirmatory for contrast in spec.contrasts.values())


def _uses(spec: Spec, jobs: set[str]) -> bool:
    """Say whether a spec names the lens or probe of one of these jobs."""
    return any(f'"job:{name}"' in spec.model_dump_json() for name in jobs)
