# Chosen on validation by the first round of benchmarks/search_presets.py.
data: {normalize: row}
model: {dropout: 0.8, hidden: 64, input_dropout: 0.8}
train: {epochs: 200, eval_every: 5, lr: 0.01, weight_decay: 0.0002}
