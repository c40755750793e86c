name: riddles-read
question: Is a riddle's answer in the readout once the model has read the riddle?
kind: read
models:
  - Qwen/Qwen3.5-9B
  - Qwen/Qwen3.6-27B
  - {id: google/gemma-4-31B-it, lens: "hf://koayon/jpp-lenses/gemma-4-31b/lens.pt"}
lens: published:jpp
items: {bundled: riddles}
formats:
  riddle: {template: "{riddle}", thinking: false}
  question: {template: "{question}", thinking: false, optional: true}
readout:
  positions: {in: user, index: -1}
  track: {solution: ["{answer}"]}
contrasts:
  riddle_rank: {of: riddle.clean, metric: solution.rank, stat: median}
  question_rank: {of: question.clean, metric: solution.rank, stat: median}
---
# Ours, where the study is silent: a chain's stages are fifths, and a hit is a best rank of 10 over the late layers.
# `FROM chain_stages('riddles')` has every stage and every tracked word.
name: riddles
question: Does a riddle's answer rise in the readout along the chain of thought?
kind: generate
models:
  - Qwen/Qwen3.5-9B
  - Qwen/Qwen3.6-27B
  - {id: google/gemma-4-31B-it, lens: "hf://koayon/jpp-lenses/gemma-4-31b/lens.pt"}
lens: published:jpp
items: {bundled: riddles}
formats:
  thinking: {template: "{riddle}", thinking: true, max_new_tokens: 2048}
  direct: {template: "{riddle}", thinking: false, max_new_tokens: 64}
grade: {gold: "{answer}", by: text}
readout:
  layers: late
  positions: generated
  top: 5
  track: {solution: ["{answer}"], wrong_1: ["{wrong_1}"], wrong_2: ["{wrong_2}"], unrelated: ["{unrelated}"]}
metrics:
  first_fifth: >-
    (SELECT avg(hit) FROM (SELECT (min(rank) <= 10)::INT AS hit FROM ranks
                           WHERE concept = 'solution' AND content AND progress < 0.2 GROUP BY position))
  last_fifth: >-
    (SELECT avg(hit) FROM (SELECT (min(rank) <= 10)::INT AS hit FROM ranks
                           WHERE concept = 'solution' AND content AND progress >= 0.8 GROUP BY position))
meanings:
  first_fifth: The share of the chain's first fifth in which the answer is in the top 10.
  last_fifth: The share of the chain's last fifth in which the answer is in the top 10.
contrasts:
  ramp: {of: thinking.clean.last_fifth - thinking.clean.first_fifth, expect: "> 0"}
