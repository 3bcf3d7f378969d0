# LunarLander. Needs the box2d extra.
env:
  id: LunarLander-v3

shaping:
  - {type: scale, factor: 0.1}

network:
  hidden: [128, 128]
  dueling: true
  layer_norm: true
  standardize: false

algorithm:
  gamma: 0.998 # with a shorter horizon, hovering looks as good as landing
  n_step: 6
  lr: {start: 1.0e-3, end: 5.0e-5}
  epsilon: {start: 1.0, end: 0.03, steps: 20000}
  batch_size: 128
  train_freq: 4
  target_sync_updates: 100
  loss: mse
  epsilon_repeat: 1
  reward_scale: 1
  weight_decay: 0

replay:
  capacity: 160000

train:
  steps: 150000

eval:
  every: 25000
