# E-VFIA for any target time: the split between the two event windows moves with it.
model: evfia
options: {attention: true, any_time: true}
loss: l1
optimizer: adamax
learning_rate: 0.0008
epochs: 36
halve_at: [0.2222, 0.4444, 0.6667, 0.8889]
batch: 6
side: 256
resize: true
skips: [1, 2, 3]
