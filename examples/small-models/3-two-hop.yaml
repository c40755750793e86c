# Does deleting J-space hurt direct two-hop answers more than a random edit of its size? These models complete a
# sentence better than they answer a question. Their raw directions are nearly parallel, and centring separates them.
name: small-two-hop
kind: generate
models:
  - {id: openai-community/gpt2, label: GPT-2}
  - {id: HuggingFaceTB/SmolLM2-135M-Instruct, label: SmolLM2-135M}
  - {id: HuggingFaceTB/SmolLM2-360M-Instruct, label: SmolLM2-360M}
  - {id: EleutherAI/pythia-410m, label: Pythia-410M}
  - id: HuggingFaceTB/SmolLM2-1.7B-Instruct
    label: SmolLM2-1.7B
    dtype: bfloat16
    lens: {source: "job:small-lenses-1700m", centre: true}
lens: {source: "job:small-lenses", centre: true}
items: {bundled: two_hop, where: "sample = 'first'"}
formats:
  direct: {template: "{prompt}", chat: false, max_new_tokens: 4, stop: [".", ",", "\n"]}
grade: {gold: "{answer}", by: text}
conditions:
  clean: {}
  ablated: {edit: ablate_top, k: 10, guard: 10, layers: medium}
  control: {edit: matched_random, of: ablated, match: own, seeds: 3} # The study's.
  applied: {edit: matched_random, of: ablated}
contrasts:
  clean_accuracy: clean
  damage: ablated - clean
  specific_damage: {of: ablated - control, expect: "< 0"}
  specific_damage_applied: {of: ablated - applied, expect: "< 0"}
---
# A selective edit would spare this task, which needs no hidden fact.
name: small-sentiment
like: small-two-hop
items: {bundled: sentiment}
conditions.control: null
contrasts: {clean_accuracy: clean, damage: ablated - clean}
