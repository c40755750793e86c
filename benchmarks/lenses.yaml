# The comparison of J, R and J++ in docs/assessing.md. It reads these files from data/, beside this spec:
#   lens-eval-*.json     github.com/anthropics/jacobian-lens, in data/evaluations/
#   wikitext_1000.json   github.com/ToonTalk/jlens-tinystories, in out/corpora/
name: smollm2-j
kind: fit
method: j
model: {id: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
items: {path: data/wikitext_1000.json, limit: 14}
layers: [15, 19, 22, 26]
max_tokens: 32
skip_first: 8
replicas: 2
---
name: smollm2-r
kind: fit
method: r
model: {id: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
items: {path: data/wikitext_1000.json, limit: 14}
layers: [15, 19, 22, 26]
max_tokens: 32
skip_first: 8
replicas: 2
---
name: smollm2-jpp
kind: fit
method: jpp
model: {id: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
items: {path: data/wikitext_1000.json, limit: 14}
layers: [15, 19, 22, 26]
max_tokens: 32
skip_first: 8
replicas: 2
experts:
  # 322 positions can't fill 8 clusters of 50.
  clusters: {min_positions: 15, items: {path: data/wikitext_1000.json, limit: 150}}
  tasks:
    association: data/lens-eval-association.json
    multihop: data/lens-eval-multihop.json
    multilingual: data/lens-eval-multilingual.json
    poetry: data/lens-eval-poetry.json
    typo: data/lens-eval-typo.json
  # So small a model answers few of the items.
  recall: {correct_only: false, trailing_space: strip}
---
name: smollm2-lenses
kind: assess
model: {id: HuggingFaceTB/SmolLM2-135M-Instruct, dtype: float32}
lenses: {j: "job:smollm2-j", r: "job:smollm2-r", jpp: "job:smollm2-jpp"}
tasks:
  association: data/lens-eval-association.json
  multihop: data/lens-eval-multihop.json
  multilingual: data/lens-eval-multilingual.json
  poetry: data/lens-eval-poetry.json
  typo: data/lens-eval-typo.json
recall: {correct_only: false, trailing_space: strip}
measures: [recall, damage]
