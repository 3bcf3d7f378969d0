# CartPole, tuned so that the last weights balance as well as the best.
env:
  id: CartPole-v1

shaping:
  - {type: scale, factor: 0.1}

network:
  hidden: [64, 64]
  standardize: true
  dueling: true
  layer_norm: false

algorithm:
  gamma: 0.99
  n_step: 12
  lr: {start: 5.0e-3, end: 1.0e-5} # a lower start can settle on drifting off the track
  epsilon: {start: 1.0, end: 0.05, steps: 10000}
  batch_size: 64
  train_freq: 2
  target_sync_updates: 25
  epsilon_repeat: 1
  reward_scale: 1
  loss: huber
  weight_decay: 0

train:
  steps: 50000

eval:
  every: 5000
  episodes: 20
