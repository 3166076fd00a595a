# The last stage of models/realtime.safetensors. Pass the weights to go on from as --from.
model: realtime
modes: [interpolate, predict]
loss: realtime
optimizer: muon
learning_rate: 0.0002
clip: 2.0
steps: 7000
warm_up: 0.004
cool_down: 0.9
batch: 8
side: 144
crisp: true
skips: [1, 3]
reuse: 2
pool: 128
seed: 4
check_every: 500
validation_examples: 32
