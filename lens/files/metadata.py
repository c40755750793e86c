"""What a lens file says of itself, under the keys of each tool and wherever that tool puts them."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...schemas.errors import InputError, first_line, quote
from .model_names import compare_models
from .sidecars import sidecar_names

# Mappings within the file's own, or JSON text of one. Of two that have a key, the later one counts.
_SECTIONS = (
    *("args", "meta", "meta_json", "__meta__", "__metadata__", "metadata", "metadata_json", "processing"),
    *("provenance", "provenance_json", "config_json", "fit_config", "source_config", "config"),
)
_MODEL_KEYS = (
    *("model_id", "hf_model_name", "model_name", "model", "hf_model_id", "hf_model", "hf_name", "hf_id", "fitted_on"),
    *("model_name_or_path", "pretrained_model_name_or_path", "_name_or_path", "model_path"),
)
# Other tools' keys for each of ours. Of several in one file, the last counts.
_RECIPE_KEYS = {
    "n_prompts": ("number_of_prompts", "n_prompts", "num_prompts_trained_on"),
    "target": ("target", "relative_end_transport_layer", "target_layer"),
    "max_tokens": ("sequence_length", "t_max", "max_seq_len"),
    "skip_first": ("skip_first_positions", "skip_first", "skip_first_n_positions"),
}
_LAYER_KEYS = ("source_layers", "layers")
_METHODS = {"standard": "j", "jlens": "j", "jacobian_lens": "j", "gradient": "j", "relp": "r", "rlens": "r", "lrp": "r"}
DESCRIBING_KEYS = {*_SECTIONS, *_MODEL_KEYS, *_LAYER_KEYS, "d_model", "n_done"}.union(*_RECIPE_KEYS.values())


class Metadata:
    """The facts in a file's entries, its header and its sidecars, and in the sections within those."""

    def __init__(self, *sources: Mapping[Any, Any]) -> None:
        self._sections = [section for source in sources for section in _with_sections(source)]

    def _values(self, key: str) -> list[Any]:
        """Return every value of a key, with the one that counts first."""
        values = (_plain(section.get(key)) for section in reversed(self._sections))
        return [value for value in values if value is not None]

    def get(self, key: str) -> Any:
        """Return a key's value, or None."""
        return next(iter(self._values(key)), None)

    def number(self, key: str) -> int | None:
        """Return a key's value if it is a whole number."""
        values = (value[0] if isinstance(value, list) and len(value) == 1 else value for value in self._values(key))
        return next((value for value in values if type(value) is int), None)

    @property
    def layers(self) -> list[int] | None:
        """The source layers that the file lists, in its order."""
        lists = (value for key in _LAYER_KEYS for value in self._values(key) if isinstance(value, list) and value)
        return next((value for value in lists if all(type(layer) is int for layer in value)), None)

    @property
    def models(self) -> list[str]:
        """Each model that the file names, once. More than one is a contradiction."""
        # Beside another name, `base_model` is what that model was tuned from.
        names = self._names(*_MODEL_KEYS) or self._names("base_model")
        distinct: list[str] = []
        for name in names:
            if all(compare_models(name, earlier) != "same" for earlier in distinct):
                distinct.append(name)
        return distinct

    def _names(self, *keys: str) -> list[str]:
        names = []
        for value in (value for key in keys for value in self._values(key)):
            if isinstance(value, dict):
                names += [value.get(key) for key in ("id", "name", "repo_id", *_MODEL_KEYS)]
            else:
                names += value if isinstance(value, list) else [value]
        return [name for name in names if isinstance(name, str) and name.strip().lower() not in ("", "none", "unknown")]

    @property
    def method(self) -> str | None:
        """The method of the fit. A file of the J++ code does not tell a J++ lens from the R-lens that it pools."""
        if isinstance(self.get("jpp"), dict):  # vllm-lens adds this to the provenance of the R-lens.
            return "jpp"
        said = self.get("method") or self.get("estimator") or self.get("rules")
        return _METHODS.get(said, said) if isinstance(said, str) else None

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings of the fit, under our names."""
        numbers = ((ours, self.number(key)) for ours, keys in _RECIPE_KEYS.items() for key in keys)
        recipe: dict[str, Any] = {ours: number for ours, number in numbers if number is not None}
        if recipe.get("target") in (-1, -2):
            recipe["target"] = "last" if recipe["target"] == -1 else "penultimate"
        return recipe | _mapping(self.get("jsvc_recipe"))

    def check_conventions(self) -> None:
        """Refuse a lens that says that its matrices mean something other than ours do."""
        for point in (*self._values("capture_point"), *self._values("residual_location")):
            if point != "block_output":
                raise InputError(f"it reads {quote(point)}, and jsvc reads the output of a block.")
        hook = self.get("hook_convention")
        if hook and not re.fullmatch(r"blocks\.\{\w*\}\.hook_(out|resid_post)", str(hook)):
            raise InputError(f"it reads {quote(hook)}, and jsvc reads the output of a block.")
        if self.get("stream_reduce") not in (None, "none"):
            raise InputError("it is for a model with several residual streams, which jsvc does not run.")
        if self.get("compatibility_mode") is True or self.get("weight_basis") not in (None, "raw_huggingface"):
            remedy = "Fit it on the raw weights."
            raise InputError(f"it was fitted on weights that TransformerLens had folded or centred. {remedy}")
        if self.get("transposed") is True or re.search(r"@ *J(\[\w*\])? *(\)|$)", str(self.get("apply"))):
            raise InputError("it says that its matrices are transposed. Save them with rows for the target layer.")


def read_sidecars(lens: Path) -> list[dict[str, Any]]:
    """Read the JSON files that describe a lens. Items or a spec of the same name are not among them."""
    found = []
    for path in filter(Path.is_file, map(lens.with_name, sidecar_names(lens))):
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(
                f"{path.name!r}, which describes it, can't be read as JSON ({first_line(error)}). Repair or move it."
            ) from None
        if isinstance(content, dict) and "items" not in content:
            found.append(content)
    return found


def _with_sections(source: Mapping[Any, Any], depth: int = 3) -> Iterator[Mapping[Any, Any]]:
    yield source
    for key in _SECTIONS if depth else ():
        if section := _mapping(_plain(source.get(key))):
            yield from _with_sections(section, depth - 1)


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _plain(value: Any) -> Any:
    """Undo the wrapping that a container forces on a fact: a small tensor, bytes, or JSON in a string."""
    if isinstance(value, Tensor):
        if value.ndim > 1 or value.is_meta or value.layout != torch.strided:
            return None
        value = value.tolist() if value.dtype != torch.uint8 or not value.ndim else _text_or_numbers(value.tolist())
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        try:
            return {"True": True, "False": False}[value] if value in ("True", "False") else json.loads(value)
        except ValueError:
            return value
    return list(value) if isinstance(value, tuple) else value


def _text_or_numbers(codes: list[int]) -> bytes | list[int]:
    return bytes(codes) if codes[:1] == [ord("{")] else codes
