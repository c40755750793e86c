# A multiple-choice set under an ablation: the dose curve beside its control's, and the damage at each dose.
name: choice-lens
kind: fit
model: HuggingFaceTB/SmolLM2-135M-Instruct
items: {bundled: passages, limit: 4}
layers: medium
max_tokens: 32
skip_first: 8
---
name: choice
question: How does accuracy fall as more lens directions are deleted, and does it fall faster than under a random edit?
kind: score
model: HuggingFaceTB/SmolLM2-135M-Instruct
lens: {source: "job:choice-lens", centre: true}
items:
  bundled: two_hop
  where: sample = 'first'
  limit: 60
  # Your own set would name the field that has its options. Here the hidden step is among the wrong ones.
  derive: {choices: "list_sort(list_distinct([answer, swap_answer, intermediate, swap_to]))"}
  options: {of: choices, answer: answer, answer_is: text}
formats:
  cloze: {template: "{prompt}", chat: false}
# So small a model can't use letters. For one that can, put {lettered} in the template, and write " {letter}" here.
multiple_choice: {option: " {text}", by: per_token}
conditions:
  clean: {}
  ablated: {edit: ablate_top, k: {vary: [1, 3, 10, 30]}, layers: medium}
  control: {edit: matched_random, of: ablated} # It follows each dose.
record: [kl]
contrasts:
  ablation: ablated - clean
  random_edit: control - clean
  specific: {of: ablated - control, metric: answer.log_odds}
  kl_of_ablation: {of: ablated, metric: kl}
  kl_of_random_edit: {of: control, metric: kl}
---
# The damage to ordinary text, at the same doses.
name: choice-perplexity
question: How much do the same edits harm the model's prediction of ordinary text?
like: choice
items: {bundled: passages}
formats: {plain: {template: "Text:", chat: false}}
multiple_choice: null
continuations: {passage: " {text}"}
contrasts:
  ablation: {of: ablated, per: clean, metric: passage.perplexity}
  random_edit: {of: control, per: clean, metric: passage.perplexity}
