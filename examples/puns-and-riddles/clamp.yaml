# The study says "the middle 40%" of depth; 30%-70% is our reading.
name: clamp
question: Does deleting five words of one sense move the model's choice between the senses, more than random words do?
kind: score
models:
  - Qwen/Qwen3.5-9B
  - Qwen/Qwen3.6-27B
  - {id: google/gemma-4-31B-it, lens: "hf://koayon/jpp-lenses/gemma-4-31b/lens.pt"}
lens: published:jpp
items: {bundled: puns}
formats:
  choice:
    template: |-
      "{pun}."
      In the main reading of this sentence, what does "{word}" mean?
      A: {sense_a}
      B: {sense_b}
      Reply with one letter.
    thinking: false
candidates: {a: A, b: B}
conditions:
  clean: {}
  clamp_a: {edit: ablate, words: ["{proxies_a}"], layers: 30%-70%}
  clamp_b: {edit: ablate, words: ["{proxies_b}"], layers: 30%-70%}
  word_a: {edit: ablate, words: ["{proxies_a}", "{word}"], layers: 30%-70%}
  word_b: {edit: ablate, words: ["{proxies_b}", "{word}"], layers: 30%-70%}
  random_a: {edit: random_words, of: clamp_a, seeds: 3}
  random_b: {edit: random_words, of: clamp_b, seeds: 3}
metrics:
  for_a: a.logprob - b.logprob
meanings:
  for_a: How much likelier the model finds the first sense than the second, as a difference of log-probabilities.
contrasts:
  clamp_a: {of: clamp_a - clean, metric: for_a, expect: "< 0"}
  clamp_b: {of: clamp_b - clean, metric: for_a, expect: "> 0"}
  with_the_word_a: {of: word_a - clean, metric: for_a}
  with_the_word_b: {of: word_b - clean, metric: for_a}
  beyond_random: {of: abs(clamp_a - clean) - abs(random_a - clean), metric: for_a, expect: "> 0"}
---
name: clamp-explained
question: Does the model still name the pun's word in its explanation, once one sense is deleted?
like: clamp
kind: generate
engine: hooked
formats:
  explain: {template: 'Explain this joke: "{pun}."', thinking: false, max_new_tokens: 160}
candidates: null
conditions.random_a.seeds: 1
conditions.random_b: null
metrics:
  names_the_word: contains(lower(text), item.word)
contrasts:
  word_lost_by_the_clamp: {of: clamp_a - clean, metric: names_the_word}
  word_lost_with_the_word: {of: word_a - clean, metric: names_the_word}
