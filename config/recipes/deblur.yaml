# Trains the network that restores keyframes, from scratch, against the sharp truth of generated scenes.
model: deblur
loss: deblur
optimizer: muon
learning_rate: 0.003
weight_decay: 0.01
clip: 2.0
steps: 6000
warm_up: 0.01
cool_down: 0.8
batch: 8
side: 112
crisp: true
reuse: 4
pool: 256
check_every: 500
