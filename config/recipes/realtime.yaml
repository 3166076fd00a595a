# Rebuilds models/realtime.safetensors from generated scenes alone.
model: realtime
modes: [interpolate, predict]
loss: realtime
optimizer: muon
learning_rate: 0.002
weight_decay: 0.03
clip: 2.0
steps: 24000
warm_up: 0.003
cool_down: 0.6
batch: 8
side: 112
colour: false
skips: [1, 3]
reuse: 2
pool: 256
check_every: 500
validation_examples: 128
