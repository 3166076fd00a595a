# The second stage of models/realtime.safetensors. Pass the weights of the realtime recipe as --from.
model: realtime
loss: realtime
optimizer: muon
learning_rate: 0.00025
clip: 2.0
steps: 10000
warm_up: 0.01
cool_down: 0.9
batch: 8
side: 128
colour: false
crisp: true
reuse: 2
pool: 256
seed: 1
check_every: 2500
validation_examples: 128
