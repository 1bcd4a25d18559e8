# Chosen on validation by benchmarks/search_accuracy.py.
model: {focus: low}
recipe: {confident: 0.7, smooth: true, stages: 2}
train: {weight_decay: 0.2}
