# A template lens for 36 phrases, from texts that the model writes itself. phrases.csv is model-written. It has two
# clues for each phrase, neither of which names it, and with each clue another phrase of the same kind.
name: phrase-texts
kind: generate
model: HuggingFaceTB/SmolLM2-135M-Instruct
items: {path: phrases.csv, where: "clue = '1'", id: phrase}
formats:
  facts:
    template: "Here are some facts about {phrase}.\n"
    chat: false
    max_new_tokens: 64
    sampling: {temperature: 0.8, samples: 64}
---
name: phrase-lens
kind: fit
method: template
model: HuggingFaceTB/SmolLM2-135M-Instruct
items:
  # The stored text is without its prompt, which names the phrase.
  query: SELECT item, sample, text FROM generations WHERE job = 'phrase-texts' AND sample < 56 ORDER BY ALL
  id: [item, sample]
  occurrences: {of: ["{item}"]}
layers: 11-28
---
name: laptop-lens
kind: fit
model: HuggingFaceTB/SmolLM2-135M-Instruct
items: {bundled: passages}
layers: 11-28
max_tokens: 48
skip_first: 8
---
name: phrase-check
kind: assess
model: HuggingFaceTB/SmolLM2-135M-Instruct
lenses: {templates: "job:phrase-lens", j: "job:laptop-lens"}
tasks:
  held_out:
    query: SELECT item, sample, text FROM generations WHERE job = 'phrase-texts' AND sample >= 56 ORDER BY ALL
    id: [item, sample]
    occurrences: {of: ["{item}"]}
  clues: {path: phrases.csv, id: [phrase, clue], cluster: phrase}
measures: [recall]
recall: {k: 1}
---
name: phrase-swap
question: Does swapping two phrases in the hidden state move the model's answer from one to the other?
kind: score
model: HuggingFaceTB/SmolLM2-135M-Instruct
lens: job:phrase-lens
items: {path: phrases.csv, id: [phrase, clue], cluster: phrase}
formats:
  clue: {template: "{text}", chat: false}
continuations: {answer: " {phrase}", other: " {other}"}
conditions:
  clean: {}
  swapped: {edit: swap, source: "{phrase}", target: "{other}", layers: workspace}
  control: {edit: matched_random, of: swapped, seeds: 3}
  other_phrases: {edit: random_words, of: swapped, seeds: 3}
metrics:
  lead: other.logprob - answer.logprob
  overtaken: other.logprob > answer.logprob
contrasts:
  gain: {of: swapped - clean, metric: lead}
  specific_gain: {of: swapped - control, metric: lead, expect: "> 0"}
  gain_over_other_phrases: {of: swapped - other_phrases, metric: lead}
  overtaken: {of: swapped - control, metric: overtaken}
