# Chosen on validation by benchmarks/search_accuracy.py.
model: {concatenate: false, focus: low, input_dropout: 0.5}
recipe: {confident: 0.7, consistency: 3, smooth: true, stages: 1, unlabelled: 3300}
