"""The specs of the kinds that run every item in every format under every condition."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ...errors import InputError, about, quote, suggest
from ...fields.doses import as_written
from ...fields.field_types import ConditionName, Name, SpecPath, Text, shorthand
from ...fields.varying import one_for_each_setting
from ..activations_spec import ActivationsSpec
from ..calibrate_spec import CalibrateSpec
from ..conditions import CleanSpec, Condition, check_condition, seeds_of, sweep_of
from ..contrast_spec import ContrastSpec
from ..filter_spec import FilterSpec
from ..format_spec import FormatSpec
from ..grade_spec import GradeSpec
from ..metric_spec import MetricSpec
from ..model_spec import LensSpec
from ..readout_spec import ReadoutSpec
from .job_spec import JobSpec

MainTable = Literal["generations", "scores", "readouts"]
CellKey = tuple[str, str]
FOR_READERS = {"question", "meanings"}
"""The fields that only a report shows. They hold no template, and are no part of the design."""


class ExperimentSpec(JobSpec):
    """The fields that `generate`, `score` and `read` share."""

    table: ClassVar[MainTable]

    question: Text | None = Field(default=None, exclude_if=lambda given: given is None)
    """What the job asks, in your own words. [The report](report.md#say-what-you-mean) opens with it."""
    meanings: dict[Text, Text] = Field(default={}, exclude_if=lambda given: not given)
    """What your names for formats, conditions, words, metrics and contrasts stand for, for readers of the report."""
    lens: Annotated[LensSpec, shorthand("source")] | None = None
    """The lens that edits and readouts use. A job with neither needs none."""
    formats: dict[Name, FormatSpec] = Field(min_length=1)
    """The ways to turn an item into a prompt, each under a name."""
    conditions: Annotated[dict[ConditionName, Condition], BeforeValidator(one_for_each_setting)] = Field(
        default={"clean": CleanSpec()}, min_length=1
    )
    """What is done to the model, each under a name: `{}` for nothing, an edit, or a list of edits.

    Default: `clean` alone. One with `{vary: [...]}` in it is run at each of those [doses](doses.md).
    """
    filters: dict[Name, FilterSpec] = {}
    """Rules that drop items, each under a name. They apply to each model separately."""
    readout: ReadoutSpec | None = None
    """What to read through the lens in each trial."""
    activations: ActivationsSpec | None = Field(default=None, exclude_if=lambda given: given is None)
    """The hidden states to store of each trial."""
    record: list[Literal["edits", "kl"]] = []
    """What else to store: `edits`, each edit's size and tokens by layer and position; `kl`, its divergence."""
    metrics: dict[Name, MetricSpec] = {}
    """Numbers for each trial, each under a name: a SQL expression, a Python function, or labels from a file."""
    contrasts: dict[Text, Annotated[ContrastSpec, shorthand("of")]] = {}
    """Comparisons to estimate with an interval, each under a name, such as `damage: ablated - clean`."""
    calibrate: CalibrateSpec | None = Field(default=None, exclude_if=lambda given: given is None)
    """What `jsvc calibrate` looks for. `jsvc submit` ignores it."""
    registration: SpecPath = Field(
        default_factory=lambda spec: Path(f"{spec.get('name')}.registration.json"), validate_default=True, exclude=True
    )
    """The file in which `jsvc register` freezes the design. Default: `NAME.registration.json`, beside the spec."""

    @property
    def cells(self) -> dict[str, CellKey]:
        """Each cell's format and condition, by its name."""
        return {
            condition if len(self.formats) == 1 else f"{name}.{condition}": (name, condition)
            for name, form in self.formats.items()
            for condition in self.conditions
            if not form.conditions or condition in form.conditions or as_written(condition) in form.conditions
        }

    def cell(self, name: str) -> CellKey:
        """Return the format and the condition of a cell, or refuse a name that is none."""
        if found := ({".".join(cell): cell for cell in self.cells.values()} | self.cells).get(name):
            return found
        if doses := [cell for cell in self.cells if as_written(cell) == name]:
            raise InputError(f"{quote(name)} is varied. Name it at one setting, such as {quote(doses[0])}.")
        raise InputError(f"{quote(name)} is not a cell. {suggest(name, self.cells)}")

    def readout_of(self, form: str) -> ReadoutSpec | None:
        """Return the readout of a format: its own, or else the job's."""
        return self.formats[form].readout or self.readout

    @property
    def answer(self) -> str | None:
        """The template of the right answer, which `correct` is about."""
        return None

    @model_validator(mode="after")
    def _check_fields_agree(self) -> Self:
        for name in self.conditions:
            check_condition(name, self.conditions)
        for name, form in self.formats.items():
            with about(f"formats.{name}"):
                self._check_format(form)
        for name, rule in self.filters.items():
            with about(f"filters.{name}"):
                self._check_filter(rule)
        if "kl" in self.record and self.table == "readouts":
            raise InputError("record: 'kl' is of the next token, which 'kind: read' does not work out. Use 'score'.")
        if "kl" in self.record and "kl" in self.metrics:
            raise InputError("metrics.kl: 'record: [kl]' gives a trial a column of that name. Rename the metric.")
        if self.calibrate:
            for name in filter(None, (self.calibrate.effect, *self.calibrate.damage)):
                if name not in self.contrasts:
                    raise InputError(f"calibrate: {quote(name)} is not a contrast. {suggest(name, self.contrasts)}")
        if not all(model.lens or self.lens for model in self.chosen_models) and (user := self._user_of_the_lens()):
            other = " To track vectors alone, give it 'top: 0'." * (user == "readout")
            raise InputError(f"{user} needs a lens. Add 'lens:' with a file, 'job:NAME' or 'logit'.{other}")
        return self

    def _check_format(self, form: FormatSpec) -> None:
        written = dict.fromkeys(map(as_written, self.conditions))
        for name in form.conditions:
            if name not in self.conditions and name not in written:
                raise InputError(f"conditions: {quote(name)} is not a condition. {suggest(name, written)}")
        if form.trailing_space == "auto" and not self.answer:
            raise InputError("'trailing_space: auto' goes by the answer, and this job has none. Use keep or strip.")
        for key in ("max_new_tokens", "grade_at", "stop", "sampling") if self.table != "generations" else ():
            if getattr(form, key) != FormatSpec.model_fields[key].default:
                raise InputError(f"{key!r} is for writing text, which 'kind: {self.kind}' does not. Drop it.")

    def _check_filter(self, rule: FilterSpec) -> None:
        if not rule.cell:
            return
        form, name = self.cell(rule.cell)
        if not self.answer:
            raise InputError("nothing says what is correct. Give a 'grade', or in a score a candidate named 'answer'.")
        sampling = self.formats[form].sampling
        if seeds_of(self.conditions[name]) or sweep_of(name, self.conditions) or (sampling and sampling.samples > 1):
            raise InputError(f"{quote(rule.cell)} has seeds, windows or samples. Name a cell with one trial an item.")

    def _user_of_the_lens(self) -> str | None:
        for name, condition in self.conditions.items():
            if any(edit.requires_lens for edit in condition.parts):
                return f"conditions.{name}"
        readouts = filter(None, map(self.readout_of, self.formats))
        return "readout" if any(readout.uses_lens for readout in readouts) else None


class GenerateSpec(ExperimentSpec):
    """Have the model write text for each item, format and condition, and grade it if there is a `grade`."""

    table = "generations"

    kind: Literal["generate"]
    grade: GradeSpec | None = None
    """How to tell whether a text is right. Without it, text is stored ungraded."""

    @property
    def answer(self) -> str | None:
        return self.grade.gold if self.grade else None


class ReadSpec(ExperimentSpec):
    """Store what the lens reads in each prompt, and write no text. It needs a `readout` or `activations`."""

    table = "readouts"

    kind: Literal["read"]

    def readout_of(self, form: str) -> ReadoutSpec | None:
        """Return the readout of a format. Without one, its trials store their tokens alone beside the activations."""
        return super().readout_of(form) or (self.activations.as_readout if self.activations else None)

    @model_validator(mode="after")
    def _read_every_format(self) -> Self:
        if not all(map(self.readout_of, self.formats)):
            raise InputError(
                "the key 'readout' is missing. Write 'readout: {}' for the top words everywhere, or give 'activations'."
            )
        return self
