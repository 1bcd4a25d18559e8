# Chosen on validation by benchmarks/search_presets.py.
data: {normalize: none}
model:
  alpha: 0.5
  dropout: 0.5
  input_dropout: 0.5
  paths:
  - [0]
  - [1]
  q: 1
  whole_graph: true
train: {epochs: 150, eval_every: 5, lr: 0.03, patience: 40, weight_decay: 0.0005}
