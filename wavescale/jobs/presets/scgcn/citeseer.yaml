# Chosen on validation by benchmarks/search_presets.py.
data: {normalize: row}
model:
  alpha: 1.0
  dropout: 0.5
  input_dropout: 0.5
  low: [2, 4, 6]
  paths:
  - [1]
  - [3]
  q: 1
  whole_graph: true
train: {epochs: 200, eval_every: 5, label_smoothing: 0.0, lr: 0.01, weight_decay: 0.0005}
