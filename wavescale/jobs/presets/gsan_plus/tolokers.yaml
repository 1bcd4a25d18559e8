# Chosen on validation by benchmarks/search_accuracy.py.
model: {dropout: 0.1, ensemble: true, heads: 8, input_dropout: 0.1}
recipe: {labels: true, select: false, smooth: true}
train: {epochs: 30}
