# The same lake with hand-made rewards and a constant epsilon.
env:
  id: FrozenLake8x8-v1
  kwargs: {is_slippery: false}

shaping:
  - {type: grid_progress}
  - {type: stall, reward: -1}
  - {type: outcome, success: 100, failure: -10}

network:
  hidden: [256]
  dueling: false
  layer_norm: false
  standardize: false

algorithm:
  gamma: 0.95 # near 1, the pay for wandering outweighs the goal
  n_step: 1
  lr: 1.2e-3
  epsilon: 0.08
  batch_size: 256
  learning_starts: 256
  train_freq: 1
  target_sync_updates: 150
  epsilon_repeat: 1
  reward_scale: 1
  loss: huber
  weight_decay: 0

replay:
  capacity: 50000

train:
  steps: 50000
