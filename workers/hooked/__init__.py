"""The hooked engine: a continuous batch over the model's own blocks, which can edit and read hidden states.

Four words are used throughout:

- A **stream** is one sequence of tokens, with all trials that have produced it so far. It is vLLM's sequence, except
  that an item's trials share one until they choose different tokens.
- A **run** is the model going over a stream's tokens, clean or under one edit. Every stream has the clean run. An
  edited run branches off it at the edit's first layer, and computes only the layers above.
- A **slot** is where one run keeps its keys and values, in pages (vLLM's blocks), and its recurrent state. A "block"
  here is always a transformer block.
- A **row** is one run's new tokens in a forward pass: many in a prefill, one in a decode step.

`hooked_engine` is the loop, and `scheduler` chooses its streams. `step/` plans and does one step, in two passes of
`forward/`, over the slots of `cache/`.
"""
