# Chosen on validation by benchmarks/search_presets.py.
data: {normalize: row}
model: {alpha: 1.0, dropout: 0.5, input_dropout: 0.5, q: 1, whole_graph: false}
train: {epochs: 200, eval_every: 5, label_smoothing: 0.3, lr: 0.01, weight_decay: 0.0002}
