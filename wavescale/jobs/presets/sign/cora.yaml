# Chosen on validation by benchmarks/search_accuracy.py.
bank: {low: 5, scales: 4}
model: {input_dropout: 0.5, layers: 0, width: 16}
recipe: {confident: 0.7, smooth: true, stages: 3}
train: {average: 0.9, batch_size: 256, epochs: 30, eval_every: 5, lr: 0.03, schedule: cosine}
