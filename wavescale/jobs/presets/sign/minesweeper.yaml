# Chosen on validation by benchmarks/search_accuracy.py.
model: {dropout: 0.3, hidden: 128, input_dropout: 0.1, layers: 2, width: 32}
recipe: {effort: high, labels: true, select: false}
train: {average: 0.9, batch_size: 256, epochs: 30, eval_every: 2, lr: 0.01, schedule: cosine, weight_decay: 0}
