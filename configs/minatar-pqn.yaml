# PQN for MinAtar's games; env.id names another, such as MinAtar/Asterix-v1. Needs the atari extra.
env:
  id: MinAtar/Breakout-v1
  num_envs: 128

network:
  hidden: [128]

algorithm:
  gamma: 0.99
  td_lambda: 0.65
  epochs: 2
  batch_size: 128
  lr: {start: 1.0e-3, end: 1.0e-6}
  epsilon: {start: 1.0, end: 0.005, share: 0.1}
  epsilon_repeat: 1

replay:
  rollout_steps: 32

train:
  steps: 5000000

eval:
  every: 1000000
  episodes: 20
