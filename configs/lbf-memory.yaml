# Level-Based Foraging with QMIX and memory. Each agent sees two cells far, and remembers the rest.
env:
  id: lbforaging:Foraging-2s-8x8-2p-2f-coop-v3
  api: gymnasium-team
  max_episode_steps: 50
  limit_is_truncation: true # it reports its own limit as termination
  num_envs: 16

network:
  memory: gru
  mixer: qmix

algorithm:
  gamma: 0.95
  epsilon_repeat: 1

replay:
  capacity: 300000

train:
  steps: 1000000

eval:
  every: 100000
  episodes: 100
