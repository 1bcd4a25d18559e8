# Chosen on validation by benchmarks/search_accuracy.py.
model: {concatenate: true, focus: all}
recipe: {labels: false, smooth: true}
train: {epochs: 15, weight_decay: 3}
