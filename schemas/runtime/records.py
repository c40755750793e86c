"""What the store keeps about a job, and what `submit` returns."""

from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, computed_field, model_validator

FORMAT_VERSION = 1
POOLED = "*"
"""Stands for the model in an estimate over all of a job's models."""

Standing = Literal["registered", "amended", "exploratory"]


def now() -> datetime:
    return datetime.now(UTC)


class Cell(BaseModel):
    """One format under one condition. The shares are of its trials, as fractions."""

    model: str
    cell: str
    token_limit: int = -1
    trials: int
    accuracy: float | None = None
    unparsed: float | None = None
    truncated: float | None = None
    edit_share: float | None = None
    metrics: dict[str, float | None] = {}
    """The mean of each of the spec's metrics, over the trials in which it has a value."""
    undefined: dict[str, int] = {}
    """By metric, the trials in which it has none."""


class CurvePoint(BaseModel):
    """The mean in one window of a sweep, with its interval."""

    window_start: int
    estimate: float
    low: float
    high: float


class Estimate(BaseModel):
    """A row of the `contrasts` table. Where a number can't be given, `note` says why."""

    model: str
    contrast: str
    subgroup: str = ""
    window_start: int = -1
    token_limit: int = -1
    metric: str = "correct"
    stat: Literal["mean", "median", "onset", "slope"] = "mean"
    unit: Literal["accuracy", "ratio", "layer", "metric"] = "accuracy"
    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    tested_against: float | None = None
    """The value that means no difference, such as 0 for `a - b`. An accuracy or a rank has none, and so no `p`."""
    depth_share: float | None = None
    """Of the onset, or of the window's first layer."""
    curve: list[CurvePoint] = []
    """That an onset is read from."""
    n: int = 0
    clusters: int = 0
    """What was resampled: the items, or their clusters."""
    left_out: int = 0
    """Items that have no value, other than those that `where` or `given` turn down."""
    left_out_why: str | None = None
    rule: str | None = None
    verdict: str | None = None
    note: str | None = None
    threshold: float | None = None
    """The Bonferroni threshold of a confirmatory contrast."""
    tests: int | None = None
    """The number of confirmatory tests, in all the jobs of its spec file, that share the threshold."""
    agreement: float | None = None
    """Where its cells ran on different engines, the share of tokens on which those agree."""
    fresh_n: int | None = None
    """Where another job has used some of its items, the number of the others. The next three are of those alone."""
    fresh_estimate: float | None = None
    fresh_low: float | None = None
    fresh_high: float | None = None
    warnings: list[str] = []
    registration: Standing = "exploratory"

    @model_validator(mode="after")
    def _say_what_an_older_record_tested(self) -> Self:
        """A stored `p` with no null beside it tested zero, unless it is a ratio's, which may have tested 1."""
        if self.p is not None and self.tested_against is None and self.unit != "ratio":
            self.tested_against = 0.0
        return self

    def spell(self, value: float | None) -> str:
        """One of its numbers, for a reader. Only accuracy goes in percentage points."""
        if value is None:
            return "none"
        if self.unit == "accuracy":
            return f"{100 * value:+.1f}"
        if self.unit == "layer":
            return f"{value:.0f}"
        sign = "" if self.unit == "ratio" else "+"
        return f"{value:{sign}.2e}" if 0 < abs(value) < 0.001 else f"{value:{sign}.3f}"


class Registration(BaseModel):
    """How a run stands to the design that `jsvc register` froze."""

    standing: Standing = "exploratory"
    registered: datetime | None = None
    after_results: bool = False
    """The job had stored trials by then."""
    changes: list[str] = []
    amended: datetime | None = None
    """When the present design was registered as an amendment, if it was."""
    amended_after_results: bool = False
    contrasts: dict[str, Standing] = {}
    tests: int | None = None
    """The number of confirmatory tests that was registered for its spec file, if one was."""


class Agreement(BaseModel):
    """How often the hooked engine, fed vLLM's greedy text, would have chosen the same next token."""

    texts: int = 0
    same_texts: int = 0
    tokens: int = 0
    same_tokens: int = 0


class ModelRecord(BaseModel):
    """One model's part of a job, and a row of the `jobs` table."""

    model: str
    items: int = 0
    trials: int = 0
    trials_done: int = 0
    trials_kept: int = 0
    """Stored by earlier submissions, and not in the present spec."""
    set_aside: dict[str, str] = {}
    """The error, by item. The next submission tries these again."""
    drops: dict[str, int] = {}
    """How many items each filter dropped, and each part of the spec that could not use them."""
    unusable: dict[str, str] = {}
    """Why the engine would not run a trial, by its fingerprint."""
    calibration: dict[str, list[float]] = {}
    """The norms that `layer_mean` controls match, by treatment."""

    # Sums over all submissions of the job.
    tokens: int = 0
    seconds: float = 0.0
    startup_seconds: float = 0.0
    peak_memory: int = 0

    provenance: dict[str, Any] = {}
    decisions: dict[str, dict[str, Any]] = {}
    """For each cell, the settings that its stored rows depend on, by their path in the spec."""
    engines: dict[str, str] = {}
    """By `format.condition`."""
    agreement: Agreement | None = None
    lens: str | None = None
    """Where a finished fit put its lens."""
    findings: list[str] = []
    """What a job without cells found, as lines for the reader."""

    @property
    def tokens_per_second(self) -> float | None:
        return self.tokens / self.seconds if self.seconds else None


class JobRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    job: str
    kind: str
    state: Literal["running", "done", "interrupted", "failed"] = "running"
    error: str | None = None
    created: datetime = Field(default_factory=now)
    updated: datetime = Field(default_factory=now)
    extended: datetime = Field(default_factory=now)
    """When it was last submitted with trials left to run."""
    spec: dict[str, Any] = {}
    warnings: list[str] = []
    models: list[ModelRecord] = []
    cells: list[Cell] = []
    contrasts: list[Estimate] = []
    result_warnings: list[str] = []
    """Those of the analysis that belong to no one estimate."""
    registration: Registration | None = None

    @model_validator(mode="before")
    @classmethod
    def _warn_of_older_verdicts(cls, stored: Any) -> Any:
        """The first release tested every contrast, and counted confirmatory contrasts in place of tests."""
        rows = stored.get("contrasts", ()) if isinstance(stored, dict) else ()
        if any(isinstance(row, dict) and "tested_against" not in row for row in rows):
            warning = (
                "An earlier jsvc gave these verdicts. It tested even a single cell against zero, and its Bonferroni "
                "thresholds may be too lax. Submit the job's spec again to judge them anew, which runs no trial."
            )
            return stored | {"result_warnings": [*stored.get("result_warnings", ()), warning]}
        return stored

    def for_model(self, label: str) -> ModelRecord | None:
        return next((each for each in self.models if each.model == label), None)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def trials(self) -> int:
        return sum(each.trials for each in self.models)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def trials_done(self) -> int:
        return sum(each.trials_done for each in self.models)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tokens(self) -> int:
        return sum(each.tokens for each in self.models)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def seconds(self) -> float:
        """Spent on trials, with start-up aside."""
        return sum(each.seconds for each in self.models)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tokens_per_second(self) -> float | None:
        return self.tokens / self.seconds if self.seconds else None
