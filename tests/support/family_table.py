"""What each family can do. The tests take their cases from this table, and the manual prints it."""

from typing import NamedTuple

import tiny

from jsvc.schemas.runtime.families import TESTED


class Features(NamedTuple):
    ranks: bool = True
    graphs: bool = True
    rules: str | None = "published"
    """The least `rules` with which an R or J++ fit is accepted."""
    vllm: bool = True
    """Whether vLLM's CPU build is tested on it. It has no torchvision, which Qwen3.5's code imports."""


FEATURES = {
    **dict.fromkeys(["llama", "mistral", "qwen2.5", "qwen3"], Features()),
    "qwen3-moe": Features(graphs=False, rules=None),
    "qwen3.5": Features(vllm=False),
    "qwen3.5-moe": Features(graphs=False, rules=None, vllm=False),
    **dict.fromkeys(["gemma2", "gemma3", "gemma4"], Features()),
    "gpt-oss": Features(graphs=False, rules=None),
    **dict.fromkeys(["olmo2", "olmo3"], Features()),
    "phi2": Features(rules="extended"),
    "phi3": Features(),
    "gpt-neox": Features(rules="extended"),
    "gpt2": Features(ranks=False, rules="extended"),
}


def having(feature):
    return [family for family, features in FEATURES.items() if getattr(features, feature)]


def lacking(feature):
    return [family for family in FEATURES if family not in having(feature)]


def markdown():
    lines = ["| Family | Pairs | CUDA graphs | vLLM | R and J++ fits |", "| --- | --- | --- | --- | --- |"]
    for family, has in FEATURES.items():
        cells = [
            TESTED[tiny.ALL_FAMILIES[family]().model_type],
            "yes" if has.ranks else "pipeline only",
            "yes" if has.graphs else "no",
            "yes" if has.vllm else "not run",
            {"published": "yes", "extended": "with `rules: extended`", None: "no"}[has.rules],
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(markdown())
