# Trains realtime from random weights, on generated scenes alone. It needs a GPU.
model: realtime
modes: [interpolate, predict]
loss: realtime
optimizer: muon
learning_rate: 0.0025
weight_decay: 0.03
clip: 2.0
steps: 27500
warm_up: 0.022
cool_down: 0.5
batch: 64
side: 128
skips: [1, 3]
reuse: 8
pool: 4096
check_every: 2500
validation_examples: 128
