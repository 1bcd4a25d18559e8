# Chosen on validation by benchmarks/search_accuracy.py.
recipe: {labels: false, smooth: true}
train: {average: 0.9, batch_size: 256, epochs: 15, eval_every: 1, lr: 0.003, schedule: cosine}
