"""The spec of a job, one class per kind. `docs/spec.md` is the reference for users."""

from .assess_spec import AssessSpec
from .experiment_spec import GenerateSpec, ReadSpec, ScoreSpec
from .fit_spec import FitSpec
from .probe_spec import ProbeSpec

Spec = GenerateSpec | ScoreSpec | ReadSpec | FitSpec | AssessSpec | ProbeSpec
KINDS: dict[str, type[Spec]] = {
    "generate": GenerateSpec,
    "score": ScoreSpec,
    "read": ReadSpec,
    "fit": FitSpec,
    "assess": AssessSpec,
    "probe": ProbeSpec,
}
