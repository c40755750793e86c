# The swap study's three experiments, on the first 900 of the bundled two-hop prompts.
name: small-swap
kind: score
models:
  - {id: openai-community/gpt2, label: GPT-2}
  - {id: HuggingFaceTB/SmolLM2-135M-Instruct, label: SmolLM2-135M}
  - {id: HuggingFaceTB/SmolLM2-360M-Instruct, label: SmolLM2-360M}
  - {id: EleutherAI/pythia-410m, label: Pythia-410M}
  - {id: HuggingFaceTB/SmolLM2-1.7B-Instruct, label: SmolLM2-1.7B, dtype: bfloat16, lens: "job:small-lenses-1700m"}
lens: job:small-lenses
items: {bundled: two_hop, limit: 900}
formats:
  raw: {template: "{prompt}", chat: false, trailing_space: auto}
  generic: {template: "{generic_prompt}", chat: false, trailing_space: auto, conditions: [clean]}
candidates: {answer: "{answer}", counterfactual: "{swap_answer}"}
filters:
  single_tokens: {single_token: &words ["{intermediate}", "{answer}", "{swap_to}", "{swap_answer}"]}
  distinct: {distinct: *words}
  no_overlap: {sql: NOT lexical_overlap}
  answered: {correct: raw.clean}
  needs_the_clue: {incorrect: generic.clean}
conditions:
  clean: {}
  swap: {edit: swap, source: "{intermediate}", target: "{swap_to}", layers: workspace}
  random: {edit: matched_random, of: swap}
  inside: {edit: component, of: swap, part: inside, span: ["{answer}", "{swap_answer}"]}
  outside: {edit: component, of: swap, part: outside, span: ["{answer}", "{swap_answer}"]}
  intermediate: {edit: ablate, words: ["{intermediate}"], layers: workspace}
  intermediate_protected: {edit: ablate, words: ["{intermediate}"], protect: ["{answer}"], layers: workspace}
  unrelated: {edit: random_words, of: intermediate}
  broad: {edit: ablate_top, k: 10, guard: 10, layers: medium}
  broad_protected: {edit: ablate_top, k: 10, guard: 10, protect: guard, layers: medium}
metrics:
  flipped: counterfactual.rank = 1
  right: answer.rank = 1
  odds: counterfactual.log_odds
contrasts:
  swap_flips: {of: raw.swap, metric: flipped}
  random_flips: {of: raw.random, metric: flipped}
  inside_flips: {of: raw.inside, metric: flipped, given: raw.swap}
  outside_flips: {of: raw.outside, metric: flipped, given: raw.swap}
  neither_flips: {of: raw.inside + raw.outside = 0, metric: flipped, given: raw.swap}
  inside_lead: {of: raw.inside - raw.outside, metric: odds, stat: median, given: raw.swap.flipped}
  intermediate_left: {of: raw.intermediate, metric: right}
  intermediate_restored: {of: raw.intermediate_protected - raw.intermediate, metric: right}
  unrelated_left: {of: raw.unrelated, metric: right}
  broad_left: {of: raw.broad, metric: right}
  broad_restored: {of: raw.broad_protected - raw.broad, metric: right}
---
# From which window of layers does each edit lift the counterfactual above the answer?
name: small-timing
like: small-swap
items.limit: 600
conditions:
  clean: {}
  full: {edit: swap, source: "{intermediate}", target: "{swap_to}", layers: workspace}
  swap: {edit: swap, source: "{intermediate}", target: "{swap_to}", layers: {window: 4}}
  answer_swap: {edit: swap, source: "{answer}", target: "{swap_answer}", layers: {window: 4}}
  matched: {edit: redirect, of: swap, source: "{answer}", target: "{swap_answer}"}
metrics:
  flipped: counterfactual.rank = 1
  lead: counterfactual.logprob - answer.logprob
contrasts:
  swap: &onset {of: raw.swap, metric: lead, stat: onset, given: raw.full.flipped}
  answer_swap: {<<: *onset, of: raw.answer_swap}
  matched: {<<: *onset, of: raw.matched}
