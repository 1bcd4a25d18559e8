# Chosen on validation by benchmarks/search_presets.py.
data: {normalize: row}
model: {attention_dropout: 0.2, dropout: 0.5, input_dropout: 0.5}
train: {epochs: 150, eval_every: 5, lr: 0.03, patience: 40, weight_decay: 5.0e-05}
