# One job writes answers, and a second judges them. Submit this file, and then 2-verdicts.yaml.
# The judge here is the same small model, so that it runs on a laptop. For a real study, name a far larger one.
name: answers
kind: generate
model: HuggingFaceTB/SmolLM2-135M-Instruct
lens: logit
items: {bundled: two_hop_small, id: name, limit: 16}
formats:
  direct: {template: "{prompt}", chat: false, max_new_tokens: 16}
conditions:
  clean: {}
  ablated: {edit: ablate_top, k: 10, layers: late}
  control: {edit: matched_random, of: ablated}
---
name: judge
kind: score
model: HuggingFaceTB/SmolLM2-135M-Instruct
items:
  # The prompt has only the text, so the judge can't tell which condition wrote it.
  query: SELECT item, condition, seed, fingerprint, text FROM generations WHERE job = 'answers'
formats:
  ask: {template: "Is this fluent English? Answer Yes or No.\n\n{text}"}
candidates: {fluent: "Yes", garbled: "No"}
