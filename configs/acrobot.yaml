# Acrobot.
env:
  id: Acrobot-v1

shaping:
  - {type: scale, factor: 0.1}

network:
  hidden: [128, 128]
  dueling: true
  layer_norm: true
  standardize: false

algorithm:
  gamma: 0.99
  n_step: 4
  lr: {start: 1.5e-3, end: 2.0e-5}
  epsilon: {start: 1.0, end: 0.02, steps: 10000}
  batch_size: 128
  train_freq: 4
  target_sync_updates: 100
  loss: mse
  epsilon_repeat: 1
  reward_scale: 1
  weight_decay: 0

train:
  steps: 100000

eval:
  every: 10000
  episodes: 30
