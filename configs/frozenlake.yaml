# The 8x8 lake, not slippery: finds the 14-step path in seconds.
env:
  id: FrozenLake8x8-v1
  kwargs: {is_slippery: false}

shaping:
  - {type: goal_distance, scale: 1.0}

network:
  hidden: [256]
  dueling: false
  layer_norm: false
  standardize: false

algorithm:
  double: true
  gamma: 0.95
  n_step: 1
  lr: 1.2e-3
  epsilon: {start: 1.0, end: 0.08, steps: 3000}
  batch_size: 256
  learning_starts: 200
  train_freq: 1
  target_sync_updates: 150
  epsilon_repeat: 1
  reward_scale: 1
  loss: huber
  weight_decay: 0

train:
  steps: 20000
