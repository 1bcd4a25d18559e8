# Chosen on validation by benchmarks/search_accuracy.py.
model: {concatenate: true, focus: all, input_dropout: 0.2}
recipe: {labels: false, smooth: true}
train: {epochs: 15, weight_decay: 3}
