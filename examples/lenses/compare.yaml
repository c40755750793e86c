# Fit a J-lens, an R-lens and a J++ lens from the same passages, and see which of them finds unspoken words.
# Everything here comes with jsvc, and it takes a few minutes on a laptop. docs/fitting.md has the full-sized recipes.
name: small-j
kind: fit
method: j
model: HuggingFaceTB/SmolLM2-135M-Instruct
items: {bundled: passages}
layers: 23-26
max_tokens: 40
skip_first: 8
---
name: small-r
kind: fit
method: r
model: HuggingFaceTB/SmolLM2-135M-Instruct
items: {bundled: passages}
layers: 23-26
max_tokens: 40
skip_first: 8
---
name: small-jpp
kind: fit
method: jpp
model: HuggingFaceTB/SmolLM2-135M-Instruct
items: {bundled: passages}
layers: 23-26
max_tokens: 40
skip_first: 8
experts:
  clusters: {count: 4, min_positions: 20}  # 248 positions can't fill the usual 8 clusters.
  tasks:
    two-hop: {bundled: two_hop_small, rename: {intermediate: intermediates, answer: target}}
  recall: {correct_only: false}  # So small a model answers few of them.
---
name: small-lenses
kind: assess
model: HuggingFaceTB/SmolLM2-135M-Instruct
lenses: {j: "job:small-j", r: "job:small-r", jpp: "job:small-jpp"}
tasks:
  two-hop: {bundled: two_hop_small, rename: {intermediate: intermediates, answer: target}}
recall: {layers: all, correct_only: false}
measures: [recall, curves, damage, decomposition]
