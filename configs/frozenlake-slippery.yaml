# The slippery 8x8 lake, where at best 91% of walks arrive in time.
env:
  id: FrozenLake8x8-v1

network:
  hidden: [64]
  initial_q: 1.0 # untried moves look best
  dueling: false
  layer_norm: false
  standardize: false

algorithm:
  gamma: 0.997 # the safe path is long: at 0.99 the optimal policy arrives in 86% of walks
  n_step: 1
  lr: {start: 2.0e-3, end: 2.0e-5}
  epsilon: {start: 1.0, end: 0.1, steps: 30000}
  batch_size: 1024
  train_freq: 8
  target_sync_updates: 25
  loss: mse
  epsilon_repeat: 1
  reward_scale: 1
  weight_decay: 0

replay:
  capacity: 320000

train:
  steps: 300000

eval:
  every: 5000
