# E-VFIA as its paper describes it: 36 epochs of BS-ERGB at 256x256, the rate halved every 8.
model: evfia
options: {attention: true, any_time: false}
loss: l1
optimizer: adamax
learning_rate: 0.0008
epochs: 36
halve_at: [0.2222, 0.4444, 0.6667, 0.8889]
batch: 6
side: 256
resize: true
skips: [1]
