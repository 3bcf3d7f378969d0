# Level-Based Foraging with QMIX and memory. Each agent sees two cells far, and remembers the rest.
env:
  id: lbforaging:Foraging-2s-8x8-2p-2f-coop-v3
  api: gymnasium-team
  max_episode_steps: 50
  limit_is_truncation: true # it reports its own limit as termination
  num_envs: 16

network:
  hidden: [64]
  memory: gru
  mixer: qmix

algorithm:
  gamma: 0.95
  epsilon: {start: 1.0, end: 0.05, share: 0.2}
  epsilon_repeat: 1
  td_lambda: 0.6
  sequence_length: 64
  batch_size: 16
  train_freq: 64
  munchausen: false

replay:
  capacity: 300000

train:
  steps: 1000000

eval:
  every: 100000
  episodes: 100
