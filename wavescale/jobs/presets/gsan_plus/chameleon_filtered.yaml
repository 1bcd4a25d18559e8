# Chosen on validation by benchmarks/search_accuracy.py.
model: {focus: all}
recipe: {labels: false, smooth: true}
train: {decoupled_decay: false, epochs: 20, weight_decay: 0.02}
