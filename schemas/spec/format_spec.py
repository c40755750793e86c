"""A job's formats, as written: how an item becomes a prompt, and how the reply is decoded."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..errors import InputError
from ..fields.field_types import Positive, Section, Template, Text, Texts
from .readout_spec import ReadoutSpec


class SamplingSpec(Section):
    temperature: Annotated[float, Field(strict=True, ge=0.01, le=100)] = 1.0
    """Divides the logits."""
    top_p: Annotated[float, Field(strict=True, gt=0, le=1)] = 1.0
    """Applied after `top_k`."""
    top_k: Positive | None = None
    """Draw from this many tokens."""
    samples: Annotated[int, Field(strict=True, ge=1, le=10_000)] = 1
    """Texts for each trial."""

    @field_validator("temperature", mode="before")
    @classmethod
    def _leave_zero_to_greedy(cls, temperature: Any) -> Any:
        if temperature == 0:
            raise InputError("a temperature of 0 is greedy decoding, which is the default. Drop 'sampling'.")
        return temperature


class Message(Section):
    role: Literal["system", "user", "assistant"]
    """Whose turn it is."""
    content: Template
    """A template."""


class FormatSpec(Section):
    template: Annotated[Template, Field(min_length=1)] | None = None
    """The user's turn, or the whole raw prompt. Give this or `messages`."""
    messages: list[Message] = []
    """A conversation that ends with the user's turn."""
    chat: bool = True
    """Use the model's chat template."""
    system: Template | None = None
    """A system message."""
    prefill: Template = ""
    """The start of the model's reply."""
    thinking: bool | None = None
    """Default: off, in a template that has the switch. Refused if the template ignores it."""
    max_new_tokens: Positive = 256
    """The token limit."""
    grade_at: list[Positive] = []
    """Lower limits at which the text is also graded."""
    stop: Texts = []
    """Strings that end the text."""
    sampling: SamplingSpec | None = None
    """Default: greedy decoding."""
    trailing_space: Literal["keep", "strip", "auto"] = "keep"
    """What to do with the prompt's last space. `auto` keeps it only before an answer that is a number."""
    conditions: Texts = []
    """Run only these."""
    where: Text | None = None
    """Run only the items that meet this SQL condition."""
    readout: ReadoutSpec | None = None
    """In place of the job's."""
    optional: bool = False
    """Skip the format, and say so, if the items lack a field that it needs."""

    @model_validator(mode="after")
    def _have_one_prompt(self) -> Self:
        if not self.template and not self.messages:
            raise InputError("the key 'template' is missing.")
        if self.template and self.messages:
            raise InputError("give either 'template' or 'messages', not both.")
        if self.messages and self.messages[-1].role != "user":
            raise InputError("'messages' must end with the user's turn. Put the start of the reply in 'prefill'.")
        return self

    @model_validator(mode="after")
    def _grade_within_the_text(self) -> Self:
        if (limit := max(self.grade_at, default=0)) >= self.max_new_tokens:
            raise InputError(f"grade_at {limit} is not below max_new_tokens {self.max_new_tokens}. Lower or drop it.")
        return self

    @model_validator(mode="after")
    def _keep_raw_prompts_raw(self) -> Self:
        for key in ("system", "thinking", "messages"):
            if not self.chat and getattr(self, key) not in (None, []):
                raise InputError(f"{key!r} needs the chat template, which 'chat: false' turns off. Drop one of them.")
        return self
