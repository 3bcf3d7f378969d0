# MountainCar, with no shaping but a scale.
env:
  id: MountainCar-v0

shaping:
  - {type: scale, factor: 0.1}

network:
  hidden: [64, 64]
  standardize: true # the velocity is tiny beside the position
  layer_norm: true
  initial_q: 5.0 # random actions do not reach the flag; optimism does
  dueling: false

algorithm:
  double: false
  gamma: 0.99
  n_step: 2
  lr: {start: 2.0e-3, end: 2.0e-5}
  epsilon: 0.02
  batch_size: 128
  train_freq: 4
  target_sync_updates: 100
  loss: mse
  epsilon_repeat: 1
  reward_scale: 1
  weight_decay: 0

train:
  steps: 120000

eval:
  every: 6000
  episodes: 20
