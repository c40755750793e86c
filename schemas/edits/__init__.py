"""The edits. Each file holds all of one: its spec, its needs, its mathematics, and its sentence for a paper's methods.

No code outside this folder knows one edit from another. `docs/extending.md` shows how to add one.
"""

from .ablate import AblateSpec
from .ablate_top import AblateTopSpec
from .component import ComponentSpec
from .interface import EditSpec
from .matched_random import MatchedRandomSpec
from .patch import PatchSpec
from .python_edit import PythonEditSpec
from .random_words import RandomWordsSpec
from .redirect import RedirectSpec
from .scale import ScaleSpec
from .steer import SteerSpec
from .swap import SwapSpec

EDIT_SPECS: dict[str, type[EditSpec]] = {
    "ablate_top": AblateTopSpec,
    "ablate": AblateSpec,
    "swap": SwapSpec,
    "component": ComponentSpec,
    "redirect": RedirectSpec,
    "matched_random": MatchedRandomSpec,
    "random_words": RandomWordsSpec,
    "steer": SteerSpec,
    "patch": PatchSpec,
    "scale": ScaleSpec,
    "python": PythonEditSpec,
}
