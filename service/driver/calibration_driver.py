"""Drives a calibration: the jobs above it in its file, the search, the registration, and the confirmation."""

from collections.abc import Sequence
from functools import partial

from ...jobs.calibrate.confirmation_job import ConfirmationJob
from ...jobs.calibrate.derived_specs import confirmation_spec, job_to_calibrate, search_spec
from ...jobs.calibrate.search_job import SearchJob
from ...jobs.experiment.plan.model_resources import ModelResources
from ...jobs.planning import Plan
from ...jobs.resources.known_models import KnownModels
from ...schemas.errors import about
from ...schemas.runtime.records import JobRecord
from ...schemas.spec.calibrate_spec import SEARCH
from ...schemas.spec.kinds import Spec
from ...storage.store import Store
from .job_driver import Listener, open_runner, run
from .preflight import in_turn, prepare
from .runner import Runner


def run_calibration(
    specs: Sequence[Spec],
    store: Store,
    confirm: bool,
    on_done: Listener | None,
    on_start: Listener | None,
    runner: Runner | None,
) -> list[JobRecord]:
    """Run what is left of a file's calibration on one runner, and return the record of each job."""
    written, known = job_to_calibrate(specs), KnownModels()
    with open_runner(runner) as chosen:
        nodes, drive = chosen.nodes(), partial(run, on_done=on_done, on_start=on_start, runner=chosen)
        gpu = any(node.cards for node in nodes)
        above = Plan(specs[: [spec.name for spec in specs].index(written.name)], store, gpu)

        def plan_search() -> SearchJob:
            with about(f"job {written.name!r}"):
                model, record = written.chosen_models[0], store.find_record(written.name + SEARCH)
                with about("model"):
                    checkpoint = known.get(model, record.for_model(model.label) if record else None, gpu)
                spec = search_spec(written, ModelResources(written, checkpoint, store, above.jobs).layers)
                return SearchJob(spec, store, gpu, above.jobs, 0, known)

        # A slip in the search must not wait for a lens to be fitted, unless it can't be planned before.
        search = None if written.items.source.reads_store or above.provisional else plan_search()
        prepare([*above.settled, *filter(None, [search])], nodes)
        records = drive(in_turn(above, nodes))
        if not search:
            prepare([search := plan_search()], nodes)
        records += drive([search])
        outcome = records[-1].search
        if not confirm or not outcome or not outcome.chosen or not outcome.expect:
            return records
        spec = confirmation_spec(written, search.spec, search.goal.conditions_at(outcome.chosen), outcome.expect)
        omitted = [name for name in written.contrasts if name not in spec.contrasts]
        with about(f"job {spec.name!r}"):
            job = ConfirmationJob(
                spec, store, outcome.chosen, search.split.held_out, omitted, gpu=gpu, earlier=above.jobs, known=known
            )
            job.register()
        prepare([job], nodes)
        return records + drive([job])
