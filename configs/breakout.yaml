# Atari Breakout, dueling, Double and prioritized, for a GPU. Its score is unmeasured. Needs the atari extra.
env:
  id: BreakoutNoFrameskip-v4
  api: atari
  num_envs: 8

shaping:
  - {type: clip, low: -1, high: 1}

network:
  hidden: [512]
  frame_stack: 4
  dueling: true

algorithm:
  double: true
  gamma: 0.99
  n_step: 3
  lr: 6.25e-5
  epsilon: {start: 1.0, end: 0.01, steps: 1000000}
  batch_size: 32
  learning_starts: 20000
  train_freq: 4
  target_sync_updates: 2000
  adam_eps: 1.5e-4

replay:
  capacity: 500000 # 3.5 GB
  prioritized: true
  alpha: 0.5
  beta: {start: 0.4, end: 1.0}

train:
  steps: 10000000

eval:
  every: 250000
  episodes: 10
  extra_share: 0
  epsilon: 0.01 # a greedy player that does not serve the ball waits for ever

checkpoint:
  every: 10m
