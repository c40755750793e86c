"""The spec of a job, one class per kind. `docs/spec.md` is the reference for users."""

from typing import get_args

from .assess_spec import AssessSpec
from .experiment_spec import GenerateSpec, ReadSpec
from .fit_spec import FitSpec
from .probe_spec import ProbeSpec
from .score_spec import ScoreSpec

Spec = GenerateSpec | ScoreSpec | ReadSpec | FitSpec | AssessSpec | ProbeSpec
KINDS: dict[str, type[Spec]] = {get_args(spec.model_fields["kind"].annotation)[0]: spec for spec in get_args(Spec)}
"""Each kind's class, by the one value that its field `kind` takes."""
