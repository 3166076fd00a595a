# CBMNet's first stage: the flow network, for 100 epochs. For CBMNet-Large add --set model=cbmnet_large.
model: cbmnet
trains: flow.
loss: cbmnet_flow
optimizer: adamw
learning_rate: 0.0001
weight_decay: 0.01
epochs: 100
halve_at: [0.6]
batch: 6
side: 256
skips: [1, 3, 7]
