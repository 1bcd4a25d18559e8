# Chosen on validation by benchmarks/search_accuracy.py.
model: {dropout: 0.1, hidden: 256, layers: 0, width: 32}
recipe: {effort: high, labels: true, select: false, smooth: true}
train: {average: 0.9, batch_size: 1024, epochs: 6, eval_every: 2, label_smoothing: 0.05, lr: 0.005, schedule: cosine, weight_decay: 0}
