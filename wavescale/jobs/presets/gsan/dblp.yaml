# Chosen on validation by benchmarks/search_presets.py.
data: {normalize: none}
model:
  alpha: 0.0
  dropout: 0.8
  hidden: 0
  input_dropout: 0.0
  paths:
  - [1]
  - [2]
  - [3]
  whole_graph: true
  width: 8
train: {epochs: 150, eval_every: 5, lr: 0.03, patience: 40, weight_decay: 0.0}
