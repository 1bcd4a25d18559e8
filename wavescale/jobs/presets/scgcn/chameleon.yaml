# Chosen on validation by benchmarks/search_presets.py.
data: {normalize: none}
model:
  alpha: 0.0
  dropout: 0.8
  input_dropout: 0.0
  paths:
  - [1]
  - [3]
  q: 1
  whole_graph: true
train: {epochs: 150, eval_every: 5, lr: 0.03, patience: 40, weight_decay: 0.0}
