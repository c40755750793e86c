"""What the store keeps about a job, and what `submit` returns."""

from datetime import UTC, datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, computed_field, model_validator

FORMAT_VERSION = 1
POOLED = "*"
"""The label that stands for the model in an estimate over all of a job's models."""

Standing = Literal["registered", "amended", "exploratory"]


def now() -> datetime:
    """Return the present time, in UTC."""
    return datetime.now(UTC)


class CellSummary(BaseModel):
    """The summary of one model's trials in one cell, which is one format under one condition.

    `accuracy`, `unparsed` and `truncated` are fractions of its trials.
    """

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
    """For each metric, the number of trials in which it has no value."""
    kl: float | None = None
    length: float | None = None
    """The mean number of tokens in a text."""
    repetition: float | None = None
    """The mean share of a text's runs of four tokens that it has had before."""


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
    """The onset, or the window's first layer, as a share of the model's depth."""
    curve: list[CurvePoint] = []
    """The means by window from which an onset is read."""
    n: int = 0
    clusters: int = 0
    """The number of things that were resampled: the items, or their clusters."""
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
    setting: str = ""
    """The values of the varied fields, such as `k=4 layers=light`."""
    dose: float | None = None
    """The varied number, where there is just one."""
    provisional: bool = False
    """Whether it is of the items that an unfinished job has done so far. The table `contrasts` has no such row."""

    @model_validator(mode="after")
    def _say_what_an_older_record_tested(self) -> Self:
        """Take a stored `p` with no null beside it to have tested zero. A ratio's may have tested 1."""
        if self.p is not None and self.tested_against is None and self.unit != "ratio":
            self.tested_against = 0.0
        return self

    def spell(self, value: float | None) -> str:
        """Return one of its numbers as text for a reader. Only accuracy goes in percentage points."""
        if value is None:
            return "none"
        if self.unit == "accuracy":
            return f"{100 * value:+.1f}"
        if self.unit == "layer":
            return f"{value:.0f}"
        sign = "" if self.unit == "ratio" else "+"
        return f"{value:{sign}.2e}" if 0 < abs(value) < 0.001 else f"{value:{sign}.3f}"

    def spell_interval(self) -> str:
        """Return its interval as text for a reader."""
        return f"[{self.spell(self.low)}, {self.spell(self.high)}]"


class Registration(BaseModel):
    """How a run stands to the design that `jsvc register` froze."""

    standing: Standing = "exploratory"
    registered: datetime | None = None
    after_results: bool = False
    """Whether the job had stored trials when it was registered."""
    changes: list[str] = []
    amended: datetime | None = None
    """When the present design was registered as an amendment, if it was."""
    amended_after_results: bool = False
    contrasts: dict[str, Standing] = {}
    tests: int | None = None
    """The number of confirmatory tests that was registered for its spec file, if one was."""


class SearchedSetting(BaseModel):
    """What a calibration's search found at one setting, on the items that it ran there."""

    effect: Estimate
    damage: list[Estimate] = []
    fate: str
    """Whether it was chosen, and if not, why not."""


class SearchOutcome(BaseModel):
    """What a calibration's search found. Its estimates are exploratory: the best of many is too large."""

    settings: list[SearchedSetting]
    chosen: str | None = None
    """The setting to confirm, or None if no setting qualifies."""
    expect: str | None = None
    """The rule that the effect must meet on the other items."""
    items_needed: int | None = None
    """How many items would confirm the best setting four times in five, were its effect as large as it seems."""
    items_searched: int = 0
    items_held_out: int = 0


class Agreement(BaseModel):
    """How often the hooked engine, fed vLLM's greedy text, would have chosen the same next token."""

    texts: int = 0
    same_texts: int = 0
    tokens: int = 0
    same_tokens: int = 0


class ModelRecord(BaseModel):
    """What the store keeps about one model of a job. It is also a row of the `jobs` table."""

    model: str
    items: int = 0
    trials: int = 0
    trials_done: int = 0
    trials_kept: int = 0
    """The number of trials that earlier submissions stored, and that the present spec lacks."""
    set_aside: dict[str, str] = {}
    """The error of each item that failed. The next submission tries these again."""
    drops: dict[str, int] = {}
    """How many items each filter dropped, and each section of the spec that could not use them."""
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
    """The engine of each cell, by `format.condition`."""
    agreement: Agreement | None = None
    lens: str | None = None
    """Where a finished fit put its lens."""
    findings: list[str] = []
    """What a job without cells found, as lines for the reader."""

    @property
    def tokens_per_second(self) -> float | None:
        return self.tokens / self.seconds if self.seconds else None


class JobRecord(BaseModel):
    """What the store keeps about a job: its spec, its state, each model's progress, and its results."""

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
    cells: list[CellSummary] = []
    contrasts: list[Estimate] = []
    result_warnings: list[str] = []
    """The warnings of the analysis that belong to no one estimate."""
    registration: Registration | None = None
    provisional: bool = False
    """Whether `cells` and `contrasts` are of the items so far, as only `status` and a report give them."""
    search: SearchOutcome | None = None
    """For the first of a calibration's two jobs, once it has ended."""
    confirmed: bool | None = None
    """For the second: whether the chosen setting's effect held."""

    @model_validator(mode="before")
    @classmethod
    def _warn_of_older_verdicts(cls, stored: Any) -> Any:
        """Warn of the first release's verdicts: it tested every contrast, and counted contrasts in place of tests."""
        rows = stored.get("contrasts", ()) if isinstance(stored, dict) else ()
        if any(isinstance(row, dict) and "tested_against" not in row for row in rows):
            warning = (
                "An earlier jsvc gave these verdicts. It tested even a single cell against zero, and its Bonferroni "
                "thresholds may be too lax. Submit the job's spec again to judge them anew, which runs no trial."
            )
            return stored | {"result_warnings": [*stored.get("result_warnings", ()), warning]}
        return stored

    def for_model(self, label: str) -> ModelRecord | None:
        """Return the record of the model with this label, if the job has one."""
        return next((record for record in self.models if record.model == label), None)

    def standing_of(self, contrast: str) -> Standing:
        """Return how one of its contrasts stands to the registered design."""
        return self.registration.contrasts.get(contrast, "exploratory") if self.registration else "exploratory"

    @property
    def unit_of_work(self) -> str:
        """What its `trials` are, in the plural."""
        return "trials" if self.kind != "fit" else "texts" if self.spec.get("method") == "template" else "passages"

    @property
    def input_hashes(self) -> list[str | None]:
        """What stands for its spec and its items, so that a file made for others can be told."""
        return [model.provenance.get(name) for model in self.models for name in ("spec_hash", "items_hash")]

    @property
    def awaits_results(self) -> bool:
        """Whether it has stored trials and no results, since it is running or has stopped short of its end."""
        unfinished = self.state in ("running", "interrupted") or self.trials_done < self.trials
        return unfinished and self.trials_done > 0 and not self.cells

    @computed_field  # type: ignore[prop-decorator]
    @property
    def trials(self) -> int:
        return sum(model.trials for model in self.models)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def trials_done(self) -> int:
        return sum(model.trials_done for model in self.models)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tokens(self) -> int:
        return sum(model.tokens for model in self.models)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def seconds(self) -> float:
        """The time spent on trials, with start-up aside."""
        return sum(model.seconds for model in self.models)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tokens_per_second(self) -> float | None:
        return self.tokens / self.seconds if self.seconds else None


class Calibration(BaseModel):
    """What `calibrate` returns: the records of its two jobs."""

    search: JobRecord
    confirmation: JobRecord | None = None
    """None where no setting qualifies, or the search alone was asked for."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def chosen(self) -> str | None:
        """The setting that the search chose, such as `k=4 layers=light`, or None if none qualifies."""
        return self.search.search.chosen if self.search.search else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def confirmed(self) -> bool:
        """Whether the chosen setting's effect held on the held-out items."""
        return bool(self.confirmation and self.confirmation.confirmed)
