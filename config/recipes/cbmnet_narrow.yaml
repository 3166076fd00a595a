# CBMNet at a quarter of the width, both networks at once, on generated scenes. It suits one CPU core.
model: cbmnet
options: {width: 8}
loss: cbmnet_synthesis
optimizer: muon
learning_rate: 0.001
weight_decay: 0.1
clip: 2.0
steps: 6500
warm_up: 0.01
cool_down: 0.7
batch: 4
side: 64
crisp: true
skips: [1, 3, 7]
check_every: 500
validation_examples: 64
