# PQN on a compiled Snake. Run it from rlrun's source folder, which has examples/.
env:
  factory: examples.snake:Snake
  num_envs: 128

network:
  hidden: [128, 64]

algorithm:
  td_lambda: 0.7
  epochs: 2
  batch_size: 256
  lr: {start: 2.0e-3}
  epsilon: {end: 0.002, share: 0.1}

replay:
  rollout_steps: 32

train:
  steps: 3000000
