# Customary settings: the first candidate of benchmarks/search_presets.py, not yet compared.
data: {normalize: row}
model: {attention_dropout: 0.6, dropout: 0.5, input_dropout: 0.5}
train: {epochs: 200, eval_every: 5, lr: 0.01, weight_decay: 0.0005}
