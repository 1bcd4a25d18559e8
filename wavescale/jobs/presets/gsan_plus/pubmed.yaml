# Chosen on validation by benchmarks/search_accuracy.py.
model: {concatenate: false, focus: low, input_dropout: 0.2}
recipe: {confident: 0.9, smooth: true, stages: 2, unlabelled: 5000}
