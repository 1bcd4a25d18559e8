# Not yet run on the real features: a starting point for wavescale tune.
bank: {low: 4, scales: 4}
model: {heads: 8, width: 64, layers: 2, hidden: 512, dropout: 0.4, input_dropout: 0.2}
train: {epochs: 60, batch_size: 8192, lr: 0.003, average: 0.99, schedule: cosine}
recipe: {labels: true, hops: [1, 2, 3, 4, 6, 10], folds: 8, stages: 3, confident: 0.6, unlabelled: 2300000, smooth: true}
