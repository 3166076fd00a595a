# CBMNet's second stage: epochs 101 to 300, with the flow network frozen. Pass the first stage's weights as --from.
model: cbmnet
trains: synthesis.
loss: cbmnet_synthesis
optimizer: adamw
learning_rate: 0.0001
weight_decay: 0.01
epochs: 200
halve_at: [0.5, 0.85]
batch: 6
side: 256
skips: [1, 3, 7]
