# CartPole with all of Rainbow: Double, dueling, n-step, prioritized, noisy, and quantiles for its distribution.
env:
  id: CartPole-v1
  num_envs: 4

shaping:
  - {type: scale, factor: 0.1}

network:
  hidden: [64, 64]
  standardize: true
  head: {type: quantile, quantiles: 16}
  dueling: true
  noisy: true
  layer_norm: false

algorithm:
  double: true
  gamma: 0.99
  n_step: 12
  lr: {start: 5.0e-3, end: 1.0e-5}
  epsilon: 0.0 # the network's noise explores
  batch_size: 64
  train_freq: 4
  target_sync_updates: 25
  epsilon_repeat: 1
  reward_scale: 1
  weight_decay: 0

replay:
  prioritized: true
  alpha: 0.5
  beta: {start: 0.4, end: 1.0}

train:
  steps: 50000

eval:
  every: 10000
  episodes: 5
