# Not yet run on the real features: a starting point for wavescale tune.
keep: labelled
model: {heads: 8, width: 128, layers: 2, hidden: 1024, dropout: 0.3}
train: {epochs: 60, batch_size: 5000, lr: 0.001, average: 0.999, schedule: cosine}
recipe: {labels: true, hops: [1, 2, 3, 4, 6], folds: 5, stages: 2, unlabelled: 340000, smooth: false}
