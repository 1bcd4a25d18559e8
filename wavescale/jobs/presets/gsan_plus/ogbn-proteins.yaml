# Not yet run on the real features: a starting point for wavescale tune.
bank: {walk: row, second_order: true}
model: {heads: 4, width: 128, layers: 2, hidden: 512, dropout: 0.2}
train: {epochs: 100, batch_size: 4096, lr: 0.003, average: 0.99, schedule: cosine}
recipe: {labels: true, hops: [1, 2, 3], folds: 8, smooth: true}
