# Run this with `jsvc calibrate`. It looks for the usual positive control: an ablation that hurts two-hop recall more
# than a random edit of its size does, and that leaves a sentence without a hidden fact much as it was.
name: recall-lens
kind: fit
model: HuggingFaceTB/SmolLM2-135M-Instruct
items: {bundled: passages}
layers: 11-28
max_tokens: 48
skip_first: 8
---
name: recall
question: Does some ablation hurt two-hop recall more than a random edit of its size, at a bounded cost to other text?
kind: score
model: HuggingFaceTB/SmolLM2-135M-Instruct
lens: {source: "job:recall-lens", centre: true}
items: {bundled: two_hop, where: "sample <> 'rest'"}
formats:
  two_hop: {template: "{prompt}", chat: false}
  generic: {template: "{generic_prompt}", chat: false, conditions: [clean, ablated]}
continuations: {answer: " {answer}"}
filters:
  known: {correct: two_hop.clean}
conditions:
  clean: {}
  ablated:
    edit: ablate_top
    k: {vary: [1, 3, 10, 30]}
    layers: {vary: [light, medium, heavy, workspace, late]}
  control: {edit: matched_random, of: ablated}
record: [kl]
contrasts:
  specific: {of: two_hop.ablated - two_hop.control, metric: answer.logprob, expect: "< 0"}
  harm: {of: generic.ablated, metric: kl}
  answers_lost: two_hop.ablated - two_hop.control
meanings:
  two_hop: A prompt whose answer needs a fact that it does not state.
  generic: The same prompt without its clue.
calibrate:
  effect: specific
  damage: {harm: "< 2"} # In nats. That is a lot, but so small a model has no gentle ablation.
