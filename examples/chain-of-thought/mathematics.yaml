# `control` is the study's, and `applied` ours.
name: gsm8k
question: Does written reasoning protect answers from the deletion of the most active lens directions?
kind: generate
model: Qwen/Qwen3-4B
lens: published:j
engine: hooked # The effects are of a point or two, so no arm may round differently.
items: {dataset: gsm8k, limit: 150, rename: {question: problem}}
formats:
  direct:
    template: "{problem}\nGive only the final answer."
    prefill: 'The final answer is \boxed{'
    thinking: false
    max_new_tokens: 128
    grade_at: [32]
  written:
    template: "{problem}\nSolve it step by step, and end with the answer in \\boxed{}."
    thinking: false
    max_new_tokens: 1024
grade: {gold: "{answer}", by: number}
conditions:
  clean: {}
  ablated: {edit: ablate_top, k: 10, guard: 10, layers: 19-28}
  control: {edit: matched_random, of: ablated, match: layer_mean}
  applied: {edit: matched_random, of: ablated}
meanings:
  direct: The model must answer at once.
  written: The model writes its steps first.
  protection: Above zero, the ablation costs less with written steps than without.
contrasts:
  direct_damage: direct.ablated - direct.clean
  written_damage: written.ablated - written.clean
  direct_retention: {of: direct.ablated, per: direct.clean}
  written_retention: {of: written.ablated, per: written.clean}
  protection:
    of: (written.ablated - written.clean) - (direct.ablated - direct.clean)
    expect: "> 0"
    confirmatory: true
  control_protection: (written.control - written.clean) - (direct.control - direct.clean)
  specific_protection: (written.ablated - written.control) - (direct.ablated - direct.control)
  specific_protection_applied: (written.ablated - written.applied) - (direct.ablated - direct.applied)
---
name: math500
like: gsm8k
items: {dataset: math500}
formats.written.max_new_tokens: 2048
grade.by: math
contrasts.protection.confirmatory: false
contrasts.protection.by: level
contrasts.written_damage.by: level
contrasts.protection_by_difficulty:
  of: (written.ablated - written.clean) - (direct.ablated - direct.clean)
  trend: level
  expect: "< 0"
  confirmatory: true
---
name: aime
like: gsm8k
items: {dataset: aime2024}
formats.written.max_new_tokens: 4096
contrasts.protection.confirmatory: false
---
name: gsm8k-wide
like: gsm8k
conditions.ablated.layers: 15-32
contrasts.protection.confirmatory: false
contrasts.direct_specific_damage: direct.ablated - direct.control
