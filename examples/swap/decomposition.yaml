# Split the intermediate swap into its part inside the plane of the two answers and its part outside, and apply each.
name: decomposition
question: Does swapping the unspoken step change the answer only by pushing along the two answers' own directions?
kind: score
models:
  - Qwen/Qwen3-4B
  - Qwen/Qwen3-8B
  - Qwen/Qwen3-14B
  - Qwen/Qwen3.6-27B
  - meta-llama/Llama-3.1-8B
  - google/gemma-2-2b
  - google/gemma-3-12b-it
  - google/gemma-3-27b-it
lens: published:j
items: {bundled: two_hop}
formats:
  raw: {template: "{prompt}", chat: false, trailing_space: auto}
  generic: {template: "{generic_prompt}", chat: false, trailing_space: auto, conditions: [clean], optional: true}
candidates: {answer: "{answer}", counterfactual: "{swap_answer}"}
filters:
  single_tokens: {single_token: &words ["{intermediate}", "{answer}", "{swap_to}", "{swap_answer}"]}
  distinct: {distinct: *words}
  unnamed:
    sql: >-
      NOT regexp_matches(prompt, '(?i)\b(' || regexp_escape(intermediate) || '|' || regexp_escape(answer) || ')\b')
  no_overlap: {sql: NOT lexical_overlap, optional: true}
  answered: {correct: raw.clean}
  needs_the_clue: {incorrect: generic.clean}
conditions:
  clean: {}
  swap: {edit: swap, source: "{intermediate}", target: "{swap_to}", layers: workspace}
  inside: {edit: component, of: swap, part: inside, span: ["{answer}", "{swap_answer}"]}
  outside: {edit: component, of: swap, part: outside, span: ["{answer}", "{swap_answer}"]}
metrics:
  flipped: counterfactual.rank = 1
  odds: counterfactual.log_odds
meanings:
  raw: A two-hop prompt, whose answer follows from an intermediate that it does not name.
  generic: The two-hop prompt without its clue.
  flipped: Whether the model's likeliest next token is the answer that the swapped-in intermediate leads to.
  lead: How much likelier the swap's answer is than the true one, as a difference of log-probabilities.
contrasts:
  swap_flips: {of: raw.swap, metric: flipped, by: topic}
  inside_flips: {of: raw.inside, metric: flipped, given: raw.swap, by: topic}
  outside_flips: {of: raw.outside, metric: flipped, given: raw.swap, by: topic}
  neither_flips: {of: raw.inside + raw.outside = 0, metric: flipped, given: raw.swap, by: topic}
  inside_gain: {of: raw.inside - raw.clean, metric: odds, stat: median, given: raw.swap.flipped, by: topic}
  outside_gain: {of: raw.outside - raw.clean, metric: odds, stat: median, given: raw.swap.flipped, by: topic}
---
name: decomposition-r
like: decomposition
lens: job:swap-r
models.3.lens: published:r
models.7.lens: published:r
---
name: decomposition-jpp
like: decomposition
lens: job:swap-jpp
models.0.lens: published:jpp
models.3.lens: published:jpp
