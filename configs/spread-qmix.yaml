# MPE's simple_spread with QMIX: three agents cover three landmarks without colliding.
env:
  id: mpe2.simple_spread_v4
  api: pettingzoo
  num_envs: 16

shaping:
  - {type: scale, factor: 0.1}

network:
  hidden: [128, 128]
  standardize: true
  dueling: true
  layer_norm: true
  mixer: qmix

algorithm:
  gamma: 0.9
  n_step: 3
  lr: {start: 2.0e-3, end: 5.0e-5}
  epsilon: {start: 1.0, end: 0.05, steps: 60000}
  batch_size: 256
  learning_starts: 2000
  train_freq: 16
  target_sync_updates: 50
  loss: mse
  epsilon_repeat: 1
  reward_scale: 1
  weight_decay: 0

replay:
  capacity: 300000

train:
  steps: 300000

eval:
  every: 30000
  episodes: 50
