# A J-lens for each of five small models, sized for two CPU cores.
name: small-lenses
kind: fit
models:
  - {id: openai-community/gpt2, label: GPT-2}
  - {id: HuggingFaceTB/SmolLM2-135M-Instruct, label: SmolLM2-135M}
  - {id: HuggingFaceTB/SmolLM2-360M-Instruct, label: SmolLM2-360M}
  - {id: EleutherAI/pythia-410m, label: Pythia-410M}
items: {bundled: passages}
layers: workspace
max_tokens: 48
skip_first: 8
---
# A passage costs ten times as much on this model, so it gets fewer and shorter ones.
name: small-lenses-1700m
like: small-lenses
models:
  - {id: HuggingFaceTB/SmolLM2-1.7B-Instruct, label: SmolLM2-1.7B, dtype: bfloat16}
items.limit: 4
max_tokens: 32
