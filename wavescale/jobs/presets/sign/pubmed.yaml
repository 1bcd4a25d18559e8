# Chosen on validation by benchmarks/search_accuracy.py.
model: {dropout: 0.4, input_dropout: 0.25, layers: 0, width: 32}
recipe: {confident: 0.55, smooth: true, stages: 2, unlabelled: 3000}
train: {average: 0.9, batch_size: 256, epochs: 40, eval_every: 5, lr: 0.03, schedule: cosine, weight_decay: 0.0002}
