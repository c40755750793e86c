"""Refuses a model that can't run, by its configuration alone."""

from typing import Any

from transformers import MODEL_FOR_CAUSAL_LM_MAPPING
from transformers.quantizers.auto import AUTO_QUANTIZATION_CONFIG_MAPPING

from ....schemas.errors import InputError, quote
from ....schemas.runtime.families import check_layer_types, unsupported
from ....schemas.runtime.quantisation import quantisation_of, stays_packed
from ....schemas.runtime.trials import EngineName


def check_quantisation(config: Any) -> None:
    """Refuse a method that transformers does not know. It would only warn, and read packed weights as plain ones."""
    if settings := quantisation_of(config):
        method, known = settings.get("quant_method"), {"bitsandbytes", *AUTO_QUANTIZATION_CONFIG_MAPPING}
        if method not in known:
            raise InputError(
                f"its weights are quantised by {quote(method or 'a method that it does not name')}, which transformers "
                "can't load. Use the model that it was made from, or a copy in another format."
            )


def check_hooked_engine_runs(config: Any) -> None:
    """Refuse a family whose blocks can't use the hooked engine's cache."""
    check_layer_types(config)
    if not MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]._can_set_attn_implementation():
        raise unsupported(config, "transformers lets nothing replace its attention")


def check_engine_runs(config: Any, engine: EngineName, has_adapter: bool) -> None:
    """Refuse a model that this engine can't generate with."""
    if engine == "hooked":
        check_hooked_engine_runs(config)
    elif has_adapter and stays_packed(config):
        raise InputError(
            "vLLM needs the adapter merged, which these quantised weights can't take. Use `engine: hooked`."
        )
