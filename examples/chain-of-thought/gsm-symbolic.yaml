# 5,000 questions of 100 templates, which intervals resample.
# The study's pilot used 400, which we take to be four of each template. They are held apart.
name: gsm-symbolic-direct
question: Is the ablation's damage to direct answers within two points?
like: mathematics.yaml#gsm8k
items: {dataset: gsm-symbolic, rename: {question: problem}}
formats.written: null
conditions.ablated.layers: 23-31
conditions.applied.seeds: 2
contrasts:
  damage: {of: ablated - clean, where: instance >= 4, margin: 0.02, confirmatory: true}
  specific_damage: {of: ablated - control, where: instance >= 4, margin: 0.02, confirmatory: true}
  specific_damage_applied: {of: ablated - applied, where: instance >= 4, margin: 0.02}
  retention: {of: ablated, per: clean, where: instance >= 4}
  pilot_damage: {of: ablated - clean, where: instance < 4}
