# What `make demo` runs: fit a small lens, then delete its most active directions while the model answers.
name: demo-lens
kind: fit
model: HuggingFaceTB/SmolLM2-135M-Instruct
items: {bundled: passages, limit: 4}
layers: medium
max_tokens: 32
skip_first: 8
---
name: demo
question: Does deleting the most active lens directions spoil two-hop answers more than a random edit of the same size?
kind: generate
model: HuggingFaceTB/SmolLM2-135M-Instruct
# This model's raw directions are nearly parallel, and deleting them does little. Centring separates them.
lens: {source: "job:demo-lens", centre: true}
items: {bundled: two_hop_small, id: name}
formats:
  direct: {template: "{prompt}", chat: false, max_new_tokens: 6, stop: [".", ",", "\n"]}
grade: {gold: "{answer}", by: text}
conditions:
  clean: {}
  ablated: {edit: ablate_top, k: 10, guard: 10, layers: medium}
  control: {edit: matched_random, of: ablated, seeds: 3}
contrasts:
  damage: ablated - clean
  generic_damage: control - clean
  specific_damage: ablated - control
