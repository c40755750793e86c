"""The vLLM engine: clean trials only. It gets the hooked engine's token ids, and our own rule ends each text."""

import math
import os
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from ...schemas.errors import InputError, RunError, first_line, quote
from ...schemas.runtime.hardware import Placement
from ...schemas.runtime.trials import EngineProgress, Generation, Trial, Unit, VllmSetup
from ..devices.links import check_vllm_links
from ..model.model_loading import merged_copy
from ..outputs import Detokenise, Outputs, ending
from .vllm_settings import engine_arguments, engine_environment


@dataclass
class _Request:
    unit: str
    trial: Trial
    token_ids: list[int] = field(default_factory=list)


class VllmEngine:
    """The `Engine` that hands clean generation to vLLM."""

    def __init__(self, setup: VllmSetup, placement: Placement, detokenise: Detokenise) -> None:
        os.environ.update(engine_environment(placement, os.environ))
        self._detokenise, self._vocabulary = detokenise, setup.model.vocabulary
        with merged_copy(setup.model) as model:
            arguments = engine_arguments(replace(setup, model=model), placement)
            self._engine, self._batch = _start(setup.model.name, arguments), arguments["max_num_seqs"]
        if placement.devices > 1:
            try:
                check_vllm_links(self._engine)
            except BaseException:
                self.close()
                raise
        self._outputs = Outputs()
        self._requests: dict[str, _Request] = {}
        self._names = map(str, count())

    def add(self, unit: Unit) -> None:
        if edited := [trial.key for trial in unit.trials if trial.edit or trial.forced or trial.readout]:
            raise RunError(f"vLLM can't edit, and was given {edited[0].cell}.")
        self._outputs.expect(unit)
        for trial in unit.trials:
            self._send(_Request(unit.name, trial))

    @property
    def has_room(self) -> bool:
        return len(self._requests) <= self._batch

    def _send(self, request: _Request, **more: Any) -> None:
        from vllm import SamplingParams
        from vllm.sampling_params import RequestOutputKind

        decoding, name = request.trial.decoding, next(self._names)
        choice: dict[str, Any] = {"temperature": 0.0}
        if asked := decoding.sampling:
            choice = {"temperature": asked.temperature, "top_p": asked.top_p, "top_k": asked.top_k or 0}
            choice["seed"] = asked.key
        settings = SamplingParams(
            max_tokens=decoding.max_new_tokens,
            stop_token_ids=list(decoding.stop_ids),
            ignore_eos=True,
            detokenize=False,
            logprobs=0,  # Only so that a NaN shows: vLLM would take it for the likeliest token.
            output_kind=RequestOutputKind.DELTA,
            **choice,
            **more,
        )
        self._engine.add_request(name, {"prompt_token_ids": list(request.trial.prompt_ids)}, settings)
        self._requests[name] = request

    def step(self) -> EngineProgress:
        for output in self._engine.step() if self._requests else ():
            if request := self._requests.get(output.request_id):
                if self._take(request, output.outputs[0]):
                    del self._requests[output.request_id]
                    self._engine.abort_request([output.request_id])
                elif output.finished:
                    raise RunError(f"vLLM ended item {quote(request.trial.item)}: {output.outputs[0].finish_reason}.")
        return self._outputs.progress()

    def _take(self, request: _Request, new: Any) -> bool:
        """Note a request's new tokens, and say whether it is over."""
        trial, ids, outputs = request.trial, request.token_ids, self._outputs
        if not math.isfinite(new.cumulative_logprob):
            outputs.fail(request.unit, trial.key, "a logit is not finite. Check the model's weights.")
            outputs.work += trial.work - len(ids)
            return True
        for token in new.token_ids:
            if token >= self._vocabulary:
                # A padding row of the head. Barring them slows every step, and a trained model hardly ever needs it.
                padding = range(self._vocabulary, self._engine.model_config.get_vocab_size())
                self._send(_Request(request.unit, trial), logit_bias=dict.fromkeys(padding, -1e9))
                outputs.work, outputs.tokens = outputs.work - len(ids), outputs.tokens - len(ids)
                return True
            ids.append(token)
            outputs.work, outputs.tokens = outputs.work + 1, outputs.tokens + 1
            if end := ending(ids, trial.decoding, self._detokenise):
                outputs.finish(request.unit, Generation(trial.key, "vllm", tuple(ids), *end, edit_share=0.0))
                outputs.work += trial.work - len(ids)
                return True
        return False

    def close(self) -> None:
        """Shut vLLM down: Ray does not know of the processes that it starts for a pair of cards."""
        self._engine.engine_core.shutdown()


def _start(name: str, arguments: dict[str, Any]) -> Any:
    try:
        from vllm import EngineArgs, LLMEngine

        return LLMEngine.from_engine_args(EngineArgs(**arguments))
    except Exception as error:  # Its workers, kernels and models each raise their own classes.
        remedy = "Mend its installation, or use `engine: hooked`."
        cause = " ".join(str(error).split())[:300] or first_line(error)  # The first line may only count the faults.
        raise InputError(f"vLLM can't run {quote(name)} ({cause}). {remedy}") from error
