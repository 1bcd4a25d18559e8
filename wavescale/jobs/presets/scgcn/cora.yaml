# Chosen on validation by benchmarks/search_presets.py.
data: {normalize: row}
model:
  alpha: 0.5
  dropout: 0.8
  input_dropout: 0.8
  low: [2, 3, 4]
  paths:
  - [2]
  - [3]
  q: 1
  whole_graph: true
train: {epochs: 200, eval_every: 5, label_smoothing: 0.0, lr: 0.01, weight_decay: 0.0002}
