# The slippery 8x8 lake in 256 lanes of its transition table, with one update for each step of all lanes.
env:
  id: FrozenLake8x8-v1
  num_envs: 256
  stepping: table

network:
  hidden: [64, 64]
  initial_q: 1.0
  dueling: false
  layer_norm: false
  standardize: false

algorithm:
  gamma: 0.997
  n_step: 1
  lr: {start: 2.0e-3, end: 2.0e-5}
  epsilon: {start: 1.0, end: 0.2, steps: 200000}
  batch_size: 256
  train_freq: 256
  target_sync_updates: 25
  loss: mse
  epsilon_repeat: 1
  reward_scale: 1
  weight_decay: 0

replay:
  capacity: 1000000

train:
  steps: 5120000

eval:
  every: 128000
