# MinAtar's 10x10 Breakout. Needs the atari extra.
env:
  id: MinAtar/Breakout-v1
  num_envs: 8

network:
  hidden: [128]
  dueling: true
  layer_norm: true
  standardize: false

algorithm:
  double: false
  gamma: 0.99
  n_step: 3
  lr: {start: 1.0e-3, end: 4.0e-4}
  epsilon: {start: 1.0, end: 0.05, steps: 50000}
  batch_size: 64
  learning_starts: 5000
  train_freq: 8
  target_sync_updates: 100
  loss: mse
  adam_eps: 1.0e-5
  epsilon_repeat: 1
  reward_scale: 1
  weight_decay: 0

train:
  steps: 300000

eval:
  every: 50000
  episodes: 30
