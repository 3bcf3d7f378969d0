format: 3
seed: 0
device: cpu
backend: auto
threads: 1
data:
  path: Data
  max_episodes: null
  validation: 0.3
  on_error: fail
  pad_states: false
shaping: []
network:
  hidden: [4]
  torso: auto
  activation: silu
  head:
    type: scalar
    quantiles: null
  dueling: false
  layer_norm: false
  initial_q: 0.0
  standardize: true
  frame_stack: 1
  image_size: auto
  grayscale: auto
  memory: none
  memory_size: 64
  mixer_width: 32
  agent_index: true
  action_ids: true
algorithm:
  double: true
  gamma: 0.9
  n_step: 1
  td_lambda: null
  sequence_length: null
  burn_in: 0
  lr:
    start: 0.01
    end: 5.0e-05
    steps: 400
  novelty: 0.0
  hindsight: 0.0
  reward_scale: auto
  batch_size: 32
  epochs: null
  target_sync_updates: 1
  target_tau: 0.1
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
  prioritized: true
  alpha: 0.6
  beta:
    start: 0.4
    end: 1.0
    steps: 400
  rollout_steps: null
train:
  steps: 130
  time_limit: null
  stop_at_return: null
  init_from: null
  callbacks: []
eval:
  every: auto
  episodes: 10
  extra_share: 0.0
  metric: return
  epsilon: 0.0
  num_envs: 1
  max_episode_steps: null
  env: null
  shared_env: false
  scorer: examples.ledger.score:choosing
checkpoint:
  every: 60s
log:
  every: auto
  info: []
  agent_returns: false
  tensorboard: false
