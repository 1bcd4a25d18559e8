# Chosen on validation by benchmarks/search_accuracy.py.
model: {focus: low}
recipe: {confident: 0.5, smooth: true, stages: 2}
