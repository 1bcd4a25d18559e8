# Not yet run on the real features: a starting point for wavescale tune.
model: {heads: 4, width: 128, layers: 2, hidden: 512, dropout: 0.4, input_dropout: 0.1}
train: {epochs: 60, batch_size: 4096, lr: 0.003, average: 0.99, schedule: cosine}
recipe: {labels: true, hops: [1, 2, 3, 4, 6, 10], folds: 16, directed: true, stages: 2, unlabelled: 80000, smooth: true}
