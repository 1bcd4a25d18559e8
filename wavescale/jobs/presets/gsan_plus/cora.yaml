# Chosen on validation by benchmarks/search_accuracy.py.
bank: {low: 5, scales: 4}
model: {concatenate: false, focus: low, input_dropout: 0.5}
recipe: {confident: 0.7, smooth: true, stages: 3}
