# The shipped E-VFIA: a quarter of the width, guided, for any target time. It suits one CPU core.
model: evfia
options: {attention: true, any_time: true, width: 16, guided: true}
loss: psnr
optimizer: muon
learning_rate: 0.001
weight_decay: 0.1
clip: 2.0
steps: 6500
warm_up: 0.01
cool_down: 0.7
batch: 4
side: 48
crisp: true
skips: [1, 2, 3]
check_every: 500
validation_examples: 64
