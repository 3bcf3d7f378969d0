# Level-Based Foraging with VDN: two players who see 5x5 cells must lift each food together.
env:
  id: lbforaging:Foraging-2s-8x8-2p-2f-coop-v3
  api: gymnasium-team
  max_episode_steps: 50
  limit_is_truncation: true # it reports its own limit as termination
  num_envs: 16

network:
  hidden: [128, 128]
  standardize: true
  last_action: true
  mixer: vdn
  dueling: false
  layer_norm: false

algorithm:
  gamma: 0.9
  n_step: 1
  lr: {start: 5.0e-4, end: 5.0e-5}
  epsilon: {start: 1.0, end: 0.05, steps: 200000}
  batch_size: 128
  learning_starts: 5000
  train_freq: 16
  target_sync_updates: 200
  epsilon_repeat: 1
  reward_scale: 1
  loss: huber
  weight_decay: 0

replay:
  capacity: 500000

train:
  steps: 2000000

eval:
  every: 100000
  episodes: 200
