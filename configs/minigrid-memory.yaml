# MiniGrid's Memory: see an object, walk down a hallway, and turn towards its like. The view is too small to see both.
env:
  id: MiniGrid-MemoryS7-v0
  kwargs: {agent_view_size: 3}
  num_envs: 16

network:
  memory: gru

algorithm:
  gamma: 0.97
  sequence_length: 32
  train_freq: 32
  epsilon_repeat: 1

train:
  steps: 800000

eval:
  every: 80000
  episodes: 50
