# A mappo game with dying agents and masks, with QMIX. Run it from rlrun's source folder, which has examples/.
env:
  factory: examples.dragon:Dragon
  api: mappo
  team_reward: mean # every knight gets a copy of one reward
  num_envs: 8

network:
  hidden: [64, 64]
  mixer: qmix
  dueling: false
  layer_norm: false
  standardize: false

algorithm:
  gamma: 0.9
  n_step: 1
  train_freq: 8
  batch_size: 64
  epsilon: {start: 1.0, end: 0.05, steps: 12000}
  epsilon_repeat: 1
  reward_scale: 1
  loss: huber
  lr: {start: 2.0e-3, end: 5.0e-5}
  target_sync_updates: 100
  weight_decay: 0

train:
  steps: 40000

eval:
  every: 4000
  episodes: 30
