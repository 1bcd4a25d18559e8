# Chosen on validation by benchmarks/search_presets.py.
data: {normalize: row}
model: {attention_dropout: 0.6, dropout: 0.8, input_dropout: 0.5, layers: 3}
train: {epochs: 200, eval_every: 5, label_smoothing: 0.3, lr: 0.01, weight_decay: 0.0002}
