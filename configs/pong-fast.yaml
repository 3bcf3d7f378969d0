# Atari's Pong for a GPU and many cores: twice the copies and batch of `pong`.
env:
  id: PongNoFrameskip-v4
  api: atari
  num_envs: 32

algorithm:
  lr: {start: 1.4e-3, end: 1.0e-4}
  epsilon: {start: 1.0, end: 0.01, steps: 50000}
  batch_size: 256
  train_freq: 32
  target_sync_updates: 50

train:
  steps: 300000

eval:
  every: 100000
  num_envs: 4
