# Rebuilds models/realtime.safetensors from generated scenes alone.
model: realtime
modes: [interpolate, predict]
loss: realtime
optimizer: muon
learning_rate: 0.003
weight_decay: 0.03
clip: 2.0
steps: 40000
warm_up: 0.005
cool_down: 0.6
batch: 64
side: 128
colour: false
skips: [1, 3]
reuse: 8
pool: 4096
check_every: 4000
validation_examples: 128
