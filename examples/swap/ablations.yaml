name: ablations
question: Does ablation still hurt once the answer's own coordinate is held still?
like: decomposition.yaml#decomposition
conditions:
  clean: {}
  intermediate: {edit: ablate, words: ["{intermediate}"], layers: workspace}
  intermediate_protected: {edit: ablate, words: ["{intermediate}"], protect: ["{answer}"], layers: workspace}
  unrelated: {edit: random_words, of: intermediate}
  broad: {edit: ablate_top, k: 10, guard: 10, layers: medium}
  broad_protected: {edit: ablate_top, k: 10, guard: 10, protect: guard, layers: medium}
metrics: null
contrasts:
  intermediate_restored: raw.intermediate_protected - raw.intermediate
  protected_against_unrelated: raw.intermediate_protected - raw.unrelated
  broad_restored: raw.broad_protected - raw.broad
---
name: ablations-r
like: ablations
lens: job:swap-r
models.3.lens: published:r
models.7.lens: published:r
---
name: ablations-jpp
like: ablations
lens: job:swap-jpp
models.0.lens: published:jpp
models.3.lens: published:jpp
