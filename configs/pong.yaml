# Atari Pong with the classic network, for a GPU. Its score is unmeasured. Needs the atari extra.
env:
  id: PongNoFrameskip-v4
  api: atari
  num_envs: 8

shaping:
  - {type: clip, low: -1, high: 1}

network:
  hidden: [512]
  frame_stack: 4

algorithm:
  gamma: 0.99
  n_step: 3
  lr: 1.0e-4
  epsilon: {start: 1.0, end: 0.01, steps: 200000}
  batch_size: 32
  learning_starts: 10000
  train_freq: 4
  target_sync_updates: 250
  adam_eps: 1.5e-4

replay:
  capacity: 100000 # 0.7 GB

train:
  steps: 2000000

eval:
  every: 100000
  episodes: 5
  epsilon: 0.001

checkpoint:
  every: 10m
