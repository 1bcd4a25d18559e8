# Chosen on validation by benchmarks/search_accuracy.py.
model: {input_dropout: 0.2, layers: 0, width: 16}
recipe: {confident: 0.7, consistency: 5, smooth: true, stages: 1, unlabelled: 3300}
train: {average: 0.9, batch_size: 256, epochs: 20, eval_every: 5, lr: 0.03, schedule: cosine}
