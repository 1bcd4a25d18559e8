# Chosen on validation by benchmarks/search_presets.py.
data: {normalize: row}
model:
  alpha: 0.5
  dropout: 0.5
  input_dropout: 0.5
  low: [2, 4, 6]
  paths:
  - [1]
  - [2]
  - [3]
  whole_graph: true
  width: 8
train: {epochs: 200, eval_every: 5, label_smoothing: 0.0, lr: 0.02, weight_decay: 0.0001}
