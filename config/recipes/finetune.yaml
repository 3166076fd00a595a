# Adapts realtime to your own recording: evfi train --from realtime my.bag
model: realtime
modes: [interpolate, predict]
loss: realtime
optimizer: adamw
learning_rate: 0.0002
clip: 2.0
steps: 1000
warm_up: 0.05
cool_down: 0.7
batch: 4
side: 160
colour: false
skips: [1, 3]
auto_align: true
keep_only_better: true
check_every: 250
validation_examples: 96
