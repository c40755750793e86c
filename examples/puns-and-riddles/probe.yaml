# A sense as a direction learnt from the model's own states, in place of five words: read it, remove it, and add it.
name: bill-senses
kind: probe
model: Qwen/Qwen3.5-9B
items: {bundled: senses, where: "word = 'bill'"}
label: sense
group: group
---
name: bill-clamp
question: Does removing or adding a learnt direction of sense move the model's choice between the senses?
like: clamp.yaml#clamp
model: Qwen/Qwen3.5-9B
lens: null
items.where: word = 'bill'
conditions:
  clean: {}
  removed: {edit: ablate, vectors: "job:bill-senses", layers: 30%-70%, positions: &word {word: "{word}", occurrence: all}}
  towards_b: {edit: steer, vectors: "job:bill-senses", strength: 0.2, layers: 30%-70%, positions: *word}
  control: {edit: matched_random, of: towards_b, seeds: 5}
readout: {positions: {word: "{word}", occurrence: first}, top: 0, track: {sense: {vectors: "job:bill-senses"}}}
contrasts:
  removed: {of: removed - clean, metric: for_a}
  steered: {of: towards_b - control, metric: for_a}
