# A first experiment.
#   jsvc validate spec.yaml    checks it, and shows the first prompt
#   jsvc submit spec.yaml      runs it, or what is left of it
#   jsvc report first          draws it

# The first job fits a small lens, in about a minute. With a lens of your own, delete it and name that file below.
name: first-lens
kind: fit
model: HuggingFaceTB/SmolLM2-135M-Instruct
items: {bundled: passages, limit: 4}
layers: medium
max_tokens: 32
skip_first: 8
---
name: first # Submitting this name again resumes it. More items or conditions extend it.
question: Does deleting the most active lens directions hurt more than a random edit of the same size?
kind: generate
model: HuggingFaceTB/SmolLM2-135M-Instruct # A Hub id, or a folder.
lens: {source: "job:first-lens", centre: true} # Or a file, or published:j. This model needs `centre`.
items: questions.csv # Or TSV, JSON, JSON Lines, Parquet or text. Each column is a field.
formats:
  direct:
    template: "{question}" # {field} is the item's.
    max_new_tokens: 24
grade: {gold: "{answer}", by: text} # Or number, math or choice.
conditions:
  clean: {}
  ablated: {edit: ablate_top, k: 10, guard: 10, layers: medium}
  control: {edit: matched_random, of: ablated, seeds: 3}
contrasts: # Paired by item, each with a bootstrap interval.
  damage: ablated - clean
  specific_damage: ablated - control
