"""A job's formats, as written: how an item becomes a prompt, and how the reply is decoded."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ..errors import InputError
from ..fields.field_types import Positive, Section, Template, Text, Texts
from .readout_spec import ReadoutSpec


class SamplingSpec(Section):
    """How tokens are drawn at random, in place of greedy decoding."""

    temperature: Annotated[float, Field(strict=True, ge=0.01, le=100)] = 1.0
    """The number by which the logits are divided."""
    top_p: Annotated[float, Field(strict=True, gt=0, le=1)] = 1.0
    """Draw from the fewest likeliest tokens whose probabilities add up to this. It applies after `top_k`."""
    top_k: Positive | None = None
    """Draw from only this many of the likeliest tokens."""
    samples: Annotated[int, Field(strict=True, ge=1, le=10_000)] = 1
    """The number of texts drawn for each item and condition."""

    @field_validator("temperature", mode="before")
    @classmethod
    def _leave_zero_to_greedy(cls, temperature: Any) -> Any:
        if temperature == 0:
            raise InputError("a temperature of 0 is greedy decoding, which is the default. Drop 'sampling'.")
        return temperature


class Message(Section):
    """One turn of a conversation."""

    role: Literal["system", "user", "assistant"]
    """Whose turn it is."""
    content: Template
    """A template of what is said."""


class FormatSpec(Section):
    """How an item becomes a prompt, and how the reply is decoded. In a template, `{field}` is the item's field."""

    template: Annotated[Template, Field(min_length=1)] | None = None
    """A template of the user's turn, or with `chat: false` of the whole prompt. Give this or `messages`."""
    messages: list[Message] = []
    """A conversation that ends with the user's turn."""
    chat: bool = True
    """Whether to wrap the prompt in the model's chat template."""
    system: Template | None = None
    """A template of a system message."""
    prefill: Template = ""
    """A template of the start of the model's reply, which the model then continues."""
    thinking: bool | None = None
    """Whether the model thinks before it replies.

    Default: off, in a chat template that has the switch. It is refused if the chat template ignores it.
    """
    max_new_tokens: Positive = 256
    """The most tokens that the model may write."""
    grade_at: list[Positive] = []
    """Lower token limits at which the text is also graded, as if it had been cut there."""
    stop: Texts = []
    """Strings that end the text when the model writes one."""
    sampling: SamplingSpec | None = None
    """How to draw tokens at random. Default: greedy decoding."""
    trailing_space: Literal["keep", "strip", "auto"] = "keep"
    """What to do with the prompt's last space. `auto` keeps it only before an answer that is a number."""
    conditions: Texts = []
    """The names of the conditions to run in this format. Default: all."""
    where: Text | None = None
    """A SQL condition on an item's fields. Only the items that meet it run in this format."""
    readout: ReadoutSpec | None = None
    """A readout for this format, in place of the job's."""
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
