format: 3
seed: 0
device: cpu
backend: auto
threads: 1
env:
  id: null
  factory: examples.goals:Bits
  command: null
  port: null
  arenas: null
  api: gymnasium
  kwargs:
    count: 3
  wrappers: []
  max_episode_steps: null
  limit_is_truncation: false
  mask_method: true
  mask_layout: auto
  num_envs: 1
  stepping: each
  workers: 0
  worker_timeout: 60s
  ray: null
  team_reward: sum
  sides: {}
  played_by: {}
  life_loss_is_terminal: true
  one_hot_actions: false
  timeout_mask: 0
data: null
shaping: []
network:
  hidden: [4]
  torso: auto
  activation: relu
  head:
    type: scalar
    quantiles: null
  branching: false
  action_bins: auto
  dueling: false
  layer_norm: false
  noisy: false
  initial_q: 0.0
  standardize: false
  categorical: false
  sets: false
  picks_from: false
  max_rows: auto
  frame_stack: 1
  channels: auto
  image_size: auto
  grayscale: auto
  last_action: false
  memory: none
  memory_size: 64
  mixer: none
  mixer_width: 32
  share: true
  agent_index: true
  action_ids: false
algorithm:
  double: true
  gamma: 0.9
  n_step: 1
  td_lambda: null
  sequence_length: null
  burn_in: 0
  lr:
    start: 0.003
    end: 0.0003
    steps: 800
  epsilon:
    start: 1.0
    end: 0.1
    steps: 1000
  epsilon_repeat: 1
  epsilon_wait: 0
  epsilon_together: 0.0
  novelty: 0.0
  hindsight: 0.8
  reward_scale: 1.0
  batch_size: 16
  learning_starts: 100
  train_freq: 4
  gradient_steps: auto
  epochs: null
  target_sync_updates: 10
  target_tau: 1.0
  loss: huber
  grad_clip: 10.0
  adam_eps: 1.0e-08
  weight_decay: 0.0
  munchausen: false
  munchausen_alpha: 0.9
  munchausen_tau: 0.03
  munchausen_floor: -1.0
  cql: 0.0
  imitation: false
replay:
  capacity: 40
  device: auto
  prioritized: false
  alpha: 0.6
  beta:
    start: 0.4
    end: 1.0
    steps: 1000
  rollout_steps: null
train:
  steps: 130
  episodes: null
  time_limit: null
  stop_at_return: null
  init_from: null
  callbacks: []
  overlap: false
  conv_dtype: float32
eval:
  every: 120
  episodes: 2
  extra_share: 0.0
  metric: return
  epsilon: 0.0
  num_envs: 1
  max_episode_steps: null
  env: null
  shared_env: false
  scorer: null
checkpoint:
  every: 60s
  replay: true
log:
  every: 100
  info: []
  agent_returns: false
  tensorboard: false
