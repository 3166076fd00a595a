# Fits weights of release 0.1.0, given as --from, to the shipped layers and to estimates that serve many frames.
model: realtime
options:
  shared_steps: [[16, 1, 48, 1], [8, 2, 64, 2], [4, 2, 48, 1]]
  frame_steps: [[8, 2, 48, 2], [4, 2, 32, 2], [2, 2, 16, 2]]
  fusion_scale: 2
  from_flow: true
  every_frame: false
modes: [interpolate, predict]
loss: realtime
optimizer: muon
learning_rate: 0.0008
weight_decay: 0.01
clip: 2.0
steps: 2000
warm_up: 0.0275
batch: 8
side: 144
crisp: true
skips: [1, 3]
reuse: 4
pool: 256
seed: 2
check_every: 1000
validation_examples: 96
