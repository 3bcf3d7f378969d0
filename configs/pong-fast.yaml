# Atari Pong for a GPU and many cores: 64 copies, large batches, and learning while they step. Its score is unmeasured.
env:
  id: PongNoFrameskip-v4
  api: atari
  num_envs: 64

network:
  dueling: true

algorithm:
  n_step: 5
  lr: 4.0e-4
  epsilon: {start: 1.0, end: 0.01, steps: 150000}
  batch_size: 512
  learning_starts: 20000
  train_freq: 64
  target_sync_updates: 50
  adam_eps: 2.0e-5

replay:
  capacity: 200000 # 1.4 GB

train:
  steps: 2000000
  overlap: true
  conv_dtype: bfloat16

eval:
  every: 500000
  episodes: 8
  epsilon: 0.001

checkpoint:
  every: 10m
