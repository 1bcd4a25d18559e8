# Chosen on validation by benchmarks/search_accuracy.py.
model: {dropout: 0.1, ensemble: true, heads: 4, layers: 0, ranks: false, subspace: 1, width: 128}
recipe: {labels: true, select: false, smooth: true}
train: {batch_size: 1024, epochs: 6, label_smoothing: 0.05, lr: 0.005}
