name: puns-9b
question: Are both senses of a pun in the readout at the pun's word, and from which layer on?
kind: read
model: Qwen/Qwen3.5-9B
lens: published:jpp
items: {bundled: puns}
formats:
  pun: {template: "{pun}", chat: false}
  plain_a: {template: "{sentence_a}", chat: false}
  plain_b: {template: "{sentence_b}", chat: false}
  setup: {template: "{swap_sentence}", chat: false}
readout:
  positions: {in: user, index: -1}
  top: 8
  track: {a: ["{proxies_a}"], b: ["{proxies_b}"]}
metrics:
  late_a: (SELECT min(rank) FROM ranks WHERE concept = 'a' AND layer >= round(0.75 * (depth - 1)))
  late_b: (SELECT min(rank) FROM ranks WHERE concept = 'b' AND layer >= round(0.75 * (depth - 1)))
  weaker: greatest(late_a, late_b)
  both_in_10: weaker <= 10
  both_in_20: weaker <= 20
  # A sense that never reaches the top 10 has no arrival, and its item is counted as left out.
  arrival_a: (SELECT min(layer) FROM ranks WHERE concept = 'a' AND rank <= 10 AND layer >= 0.2 * (depth - 1))
  arrival_b: (SELECT min(layer) FROM ranks WHERE concept = 'b' AND rank <= 10 AND layer >= 0.2 * (depth - 1))
contrasts:
  both_in_20: {of: pun.clean, metric: both_in_20}
  weaker_rank: {of: pun.clean, metric: weaker, stat: median}
  against_one_sense: {of: log10(pun.clean) - (log10(plain_a.clean.late_b) + log10(plain_b.clean.late_a)) / 2, metric: weaker, expect: "< 0"}
  against_the_setup: {of: log10(pun.clean) - log10(setup.clean), metric: weaker, expect: "< 0"}
  first_arrival: {of: "least(pun.clean.arrival_a, pun.clean.arrival_b)", stat: median}
  second_arrival: {of: "greatest(pun.clean.arrival_a, pun.clean.arrival_b)", stat: median}
meanings:
  pun: A pun, which ends in the word that has two senses.
  plain_a: A plain sentence that ends in that word, in its first sense.
  plain_b: A plain sentence that ends in that word, in its second sense.
  setup: The pun with its last word replaced.
  a: Words for the first sense.
  b: Words for the second sense.
  late_a: The first sense's best rank in the late layers.
  late_b: The second sense's best rank in the late layers.
  weaker: The worse of the two senses' best ranks in the late layers.
  both_in_20: Whether both senses reach the top 20 in the late layers.
  arrival_a: The first layer at which the first sense is in the top 10, if it ever is.
  arrival_b: The first layer at which the second sense is in the top 10, if it ever is.
  against_one_sense: Below zero, a pun's weaker sense ranks better than the unmeant sense of a plain sentence.
  against_the_setup: Below zero, the weaker sense ranks better with the pun's word than without it.
  first_arrival: Where both senses arrive, the layer of the earlier one.
  second_arrival: Where both senses arrive, the layer of the later one.
---
name: puns-27b
like: puns-9b
model: Qwen/Qwen3.6-27B
metrics.late_a: (SELECT min(rank) FROM ranks WHERE concept = 'a' AND layer BETWEEN 48 AND 60)
metrics.late_b: (SELECT min(rank) FROM ranks WHERE concept = 'b' AND layer BETWEEN 48 AND 60)
---
name: puns-gemma
like: puns-9b
model: google/gemma-4-31B-it
lens: hf://koayon/jpp-lenses/gemma-4-31b/lens.pt # Fitted on the base model, as the study's was.
formats.pun.chat: true
formats.plain_a.chat: true
formats.plain_b.chat: true
formats.setup.chat: true
