"""A job's models and their lenses, as written."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ..errors import InputError, quote
from ..fields.field_types import Section, Text, absolute, check_job_name, check_partition, shorthand
from ..fields.vector_sources import HUB_FILE
from ..runtime.records import POOLED

METHODS = ("j", "r", "jpp")


def parse_hub_source(source: str) -> tuple[str, str, str | None]:
    """Return the repository, the file and the revision of an `hf://` source, or refuse it."""
    parts = HUB_FILE.fullmatch(source)
    if not parts:
        raise InputError(
            f"{source[:200]!r} is no source of a lens. Write a file's path, hf://owner/repo/path[@revision], "
            "published:j|r|jpp, job:NAME or logit."
        )
    return parts[1], parts[2], parts[3]


class LensSpec(Section):
    """A lens, and how its token directions are made. Bare text stands for its `source`."""

    source: Text
    """Where the lens is: a file, `hf://owner/repo/path[@revision]`, `published:j|r|jpp`, `job:NAME` or `logit`."""
    fold_gain: bool = False
    """Multiply a token's row of the unembedding by the final norm's gain before making its direction."""
    centre: bool = False
    """Subtract the unembedding's mean row from a token's row before making its direction."""

    @field_validator("source")
    @classmethod
    def _locate(cls, source: str, info: ValidationInfo) -> str:
        if source.startswith("job:"):
            check_job_name(source.removeprefix("job:"))
        elif source.startswith("published:"):
            if source.removeprefix("published:") not in METHODS:
                raise InputError(f"{quote(source)} names no method. Write published:j, published:r or published:jpp.")
        elif "://" in source:
            parse_hub_source(source)
        elif source != "logit":
            return str(absolute(source, info))
        return source


class ModelSpec(Section):
    """A model, and how to load it. Bare text stands for its `id`."""

    id: Text
    """The model's id on the Hugging Face Hub, or its folder."""
    label: Text = ""
    """Its name in the `model` column of the results, unique in the job. Default: the id, or `id+adapter`."""
    revision: Text | None = None
    """A branch, tag or commit on the Hub. Default: the newest, and on resuming the one recorded."""
    adapter: Text | None = Field(default=None, exclude_if=lambda given: given is None)
    """A LoRA adapter in peft's layout: its folder, or its id on the Hub, with or without `@revision`."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """The precision to run in. `auto` is bfloat16 on a GPU and float32 on a CPU."""
    parallel: Literal["auto", "tensor", "pipeline"] = "auto"
    """How one copy of the model is split among cards.

    `auto` takes the fewest cards that hold it, and falls back to a pipeline if tensor-parallel ranks fail.
    """
    devices: Annotated[int, Field(strict=True, ge=1, le=64)] | None = None
    """The number of cards, or of CPU ranks, for one copy of the model."""
    lens: Annotated[LensSpec, shorthand("source")] | None = None
    """A lens for this model, in place of the job's."""

    @model_validator(mode="before")
    @classmethod
    def _label_by_id(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and "id" in given):
            return given
        return {"label": f"{given['id']}+{given['adapter']}" if given.get("adapter") else given["id"], **given}

    @field_validator("id", "adapter")
    @classmethod
    def _locate(cls, name: str | None, info: ValidationInfo) -> str | None:
        """Turn a folder into an absolute path, which no Hub id is."""
        if name is None:
            return None
        folder = absolute(name, info)
        return str(folder) if folder.is_dir() or name.startswith((".", "/", "~")) else name

    @field_validator("label")
    @classmethod
    def _check_label(cls, label: str) -> str:
        if label == POOLED:
            raise InputError(f"{quote(label)} stands for all models together. Choose another label.")
        return check_partition(label)
