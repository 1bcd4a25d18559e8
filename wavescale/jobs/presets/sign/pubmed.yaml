# Chosen on validation by benchmarks/search_accuracy.py.
model: {dropout: 0.7, input_dropout: 0.6}
recipe: {confident: 0.5, smooth: true, stages: 0}
train: {average: 0.9, batch_size: 256, epochs: 100, eval_every: 10, lr: 0.01, schedule: cosine}
