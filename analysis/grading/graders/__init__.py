"""The graders, by the name that a spec gives in `grade.by`."""

from ..grader import Grader
from .choice import ChoiceGrader
from .math import MathGrader
from .number import NumberGrader
from .text import TextGrader

GRADERS: dict[str, Grader] = {
    "number": NumberGrader(),
    "math": MathGrader(),
    "text": TextGrader(),
    "choice": ChoiceGrader(),
}
