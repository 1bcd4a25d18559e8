# Chosen on validation by benchmarks/search_accuracy.py.
model: {dropout: 0.1, hidden: 256, width: 32}
recipe: {labels: true, select: false, smooth: true}
train: {average: 0.9, batch_size: 1024, epochs: 10, eval_every: 1, lr: 0.003, schedule: cosine}
