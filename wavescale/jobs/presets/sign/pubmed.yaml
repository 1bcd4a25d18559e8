# Chosen on validation by benchmarks/search_accuracy.py.
bank: {low: 6, scales: 4}
model: {dropout: 0.7, input_dropout: 0.2}
recipe: {confident: 0.5, smooth: true, stages: 0}
train: {average: 0.9, batch_size: 256, epochs: 100, eval_every: 10, lr: 0.01, schedule: cosine}
