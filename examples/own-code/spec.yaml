# An edit, a grader and a metric from own_code.py. Read that file, and then:  jsvc submit spec.yaml --trust-code
name: demo-lens
kind: fit
model: HuggingFaceTB/SmolLM2-135M-Instruct
items: {bundled: passages, limit: 4}
layers: medium
max_tokens: 32
skip_first: 8
---
name: own-code
question: Does deleting the direction of the unspoken step spoil two-hop answers more than a random edit of the same size?
kind: generate
model: HuggingFaceTB/SmolLM2-135M-Instruct
lens: {source: "job:demo-lens", centre: true}
items: {bundled: two_hop_small, id: name}
formats:
  direct: {template: "{prompt}", chat: false, max_new_tokens: 6}
grade: {by: python, function: "own_code.py:mentions", gold: "{answer}"}
conditions:
  clean: {}
  removed: {edit: python, function: "own_code.py:project_out", with: {field: intermediate}, layers: medium}
  control: {edit: matched_random, of: removed, seeds: 2}
metrics:
  said: {function: "own_code.py:says_the_step"}
contrasts:
  specific_damage: removed - control
  said_less: {of: removed - control, metric: said}
