# Forty direct questions with three controls, and two tasks that need no hidden fact.
name: rerun
question: Does the ablation hurt more than random edits do, and does it spare tasks that need no hidden fact?
like: two-hop.yaml#two-hop
items.limit: 40
formats.written: null
conditions.control.seeds: 3
conditions.applied.seeds: 3
contrasts:
  damage: ablated - clean
  specific_damage: {of: ablated - control, expect: "< 0"}
  specific_damage_applied: {of: ablated - applied, expect: "< 0"}
---
name: rerun-sentiment
like: rerun
items: {bundled: sentiment, rename: {question: problem}}
contrasts: {damage: ablated - clean}
---
name: rerun-extraction
like: rerun-sentiment
items.bundled: extraction
