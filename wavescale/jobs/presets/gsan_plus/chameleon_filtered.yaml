# Chosen on validation by benchmarks/search_accuracy.py.
model: {concatenate: false, focus: all, input_dropout: 0.85, width: 32}
recipe: {labels: false, smooth: false}
train: {epochs: 20}
