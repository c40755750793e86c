"""The check between engines: the hooked one reads a sample of vLLM's text, and says what it would have written."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ...schemas.runtime.records import Agreement
from ...schemas.runtime.trials import Decoding, Generation, Key, Trial, Unit, digest

_TEXTS = 32
_PROBE = -1
"""In place of a sample's number: a greedy trial that is run for this check alone, and not stored."""


class AgreementCheck:
    """A sample of vLLM's trials, and the count of their tokens that the hooked engine would have written too."""

    def __init__(self, on_vllm: Iterable[Trial]) -> None:
        firsts = (trial for trial in on_vllm if trial.key.sample == 0)
        self._sample = [_greedy(trial) for trial in sorted(firsts, key=lambda trial: digest(trial.key))[:_TEXTS]]
        self._probed: dict[Key, Sequence[int]] = {}
        self.result = Agreement()

    @property
    def probes(self) -> list[Unit]:
        """The units that vLLM runs for this check alone.

        Sampled text would disagree by chance, so its prompts are decoded greedily for the check.
        """
        return _unit("probes", [trial for trial in self._sample if trial.key.sample == _PROBE])

    @property
    def keys(self) -> set[Key]:
        """The keys of the sampled trials."""
        return {trial.key for trial in self._sample}

    def replays(self, stored: Mapping[Key, Sequence[int]]) -> list[Unit]:
        """Return the units in which the hooked engine reads the sample's text, once vLLM has written it."""
        written = {**stored, **self._probed}
        texts = [(trial, tuple(written[trial.key])) for trial in self._sample if trial.key in written]
        return _unit("replays", [replace(trial, decoding=Decoding(len(ids)), forced=ids) for trial, ids in texts])

    def take(self, unit: Unit, outputs: Sequence[Generation]) -> bool:
        """Keep the outputs if the unit is one of this check's, and say whether it is."""
        if unit.trials[0].forced:
            for trial, output in zip(unit.trials, outputs, strict=True):
                same = [ours == theirs for ours, theirs in zip(output.token_ids, trial.forced, strict=True)]
                self.result.texts += 1
                self.result.same_texts += all(same)
                self.result.tokens += len(same)
                self.result.same_tokens += sum(same)
            return True
        if unit.trials[0].key.sample == _PROBE:
            self._probed |= {output.key: output.token_ids for output in outputs}
            return True
        return False


def _greedy(trial: Trial) -> Trial:
    if not trial.decoding.sampling:
        return trial
    return replace(trial, key=trial.key._replace(sample=_PROBE), decoding=replace(trial.decoding, sampling=None))


def _unit(name: str, trials: Sequence[Trial]) -> list[Unit]:
    return [Unit(name, tuple(trials))] if trials else []
