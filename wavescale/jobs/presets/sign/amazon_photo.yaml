# Chosen on validation by benchmarks/search_accuracy.py.
model: {input_dropout: 0.2}
recipe: {labels: false, smooth: true}
train: {average: 0.9, batch_size: 256, epochs: 15, eval_every: 2, lr: 0.003, schedule: cosine}
