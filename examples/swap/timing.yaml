name: timing
question: Does swapping the intermediate take effect at earlier layers than swapping the answer, even at equal strength?
like: decomposition.yaml#decomposition
conditions:
  clean: {}
  full: {edit: swap, source: "{intermediate}", target: "{swap_to}", layers: workspace}
  swap: {edit: swap, source: "{intermediate}", target: "{swap_to}", layers: {window: 4}}
  answer_swap: {edit: swap, source: "{answer}", target: "{swap_answer}", layers: {window: 4}}
  inside: {edit: component, of: swap, part: inside, span: ["{answer}", "{swap_answer}"]}
  outside: {edit: component, of: swap, part: outside, span: ["{answer}", "{swap_answer}"]}
  matched: {edit: redirect, of: swap, source: "{answer}", target: "{swap_answer}"}
metrics:
  flipped: counterfactual.rank = 1
  lead: counterfactual.logprob - answer.logprob
contrasts:
  swap: &onset {of: raw.swap, metric: lead, stat: onset, given: raw.full.flipped}
  answer_swap: {<<: *onset, of: raw.answer_swap}
  inside: {<<: *onset, of: raw.inside}
  outside: {<<: *onset, of: raw.outside}
  matched: {<<: *onset, of: raw.matched}
---
name: timing-2
like: timing
conditions.swap.layers.window: 2
conditions.answer_swap.layers.window: 2
---
name: timing-8
like: timing
conditions.swap.layers.window: 8
conditions.answer_swap.layers.window: 8
---
name: timing-r
like: timing
lens: job:swap-r
models.3.lens: published:r
models.7.lens: published:r
---
name: timing-jpp
like: timing
lens: job:swap-jpp
models.0.lens: published:jpp
models.3.lens: published:jpp
