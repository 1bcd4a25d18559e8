# Chosen on validation by benchmarks/search_accuracy.py.
model: {focus: all}
recipe: {labels: true, select: false, smooth: true}
train: {epochs: 10}
