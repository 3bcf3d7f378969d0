# Taxi, with its action masks.
env:
  id: Taxi-v4

network:
  hidden: [64]
  dueling: false
  layer_norm: false
  standardize: false

algorithm:
  gamma: 0.95
  n_step: 1
  lr: {start: 3.0e-3, end: 3.0e-4}
  epsilon: {start: 1.0, end: 0.3, steps: 50000} # stays high, to keep visiting all 500 states
  batch_size: 512
  train_freq: 8
  target_sync_updates: 100
  epsilon_repeat: 1
  reward_scale: 1
  loss: huber
  weight_decay: 0

train:
  steps: 200000
