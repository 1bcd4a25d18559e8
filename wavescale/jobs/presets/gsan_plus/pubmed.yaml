# Chosen on validation by benchmarks/search_accuracy.py.
model: {concatenate: false, dropout: 0.6, focus: low, input_dropout: 0.2}
recipe: {confident: 0.7, smooth: true, stages: 2}
