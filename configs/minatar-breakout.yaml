# MinAtar's 10x10 Breakout. Needs the atari extra.
env:
  id: MinAtar/Breakout-v1
  num_envs: 8

network:
  hidden: [128]
  dueling: true

algorithm:
  gamma: 0.99
  n_step: 5
  lr: {start: 1.0e-3, end: 1.0e-4, steps: 400000}
  epsilon: {start: 1.0, end: 0.02, steps: 50000}
  batch_size: 64
  learning_starts: 5000
  train_freq: 8
  target_sync_updates: 200
  adam_eps: 1.0e-4

train:
  steps: 400000

eval:
  every: 40000
  episodes: 30
