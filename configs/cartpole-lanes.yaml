# CartPole in 256 lanes of its own vector form, with one update for each step of all lanes.
env:
  id: CartPole-v1
  num_envs: 256
  stepping: native

shaping:
  - {type: scale, factor: 0.1}

network:
  hidden: [64, 64]
  standardize: true
  dueling: false
  layer_norm: false

algorithm:
  gamma: 0.99
  n_step: 12
  lr: {start: 3.0e-3, end: 1.0e-4}
  epsilon: {start: 1.0, end: 0.05, steps: 100000}
  batch_size: 256
  train_freq: 256
  target_sync_updates: 25
  epsilon_repeat: 1
  reward_scale: 1
  loss: huber
  weight_decay: 0

replay:
  capacity: 200000

train:
  steps: 1024000
