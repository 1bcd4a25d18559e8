# Chosen on validation by benchmarks/search_presets.py.
data: {normalize: row}
model: {dropout: 0.5, input_dropout: 0.5, layers: 2}
train: {epochs: 200, eval_every: 5, label_smoothing: 0.0, lr: 0.01, weight_decay: 0.001}
