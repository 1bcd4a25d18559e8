# Chosen on validation by benchmarks/search_accuracy.py.
model: {dropout: 0.3, input_dropout: 0.1, layers: 2}
recipe: {labels: true, select: false}
train: {epochs: 30}
