# POPGym's CountRecall: say how often the card that is asked for has been dealt.
env:
  id: popgym-CountRecallEasy-v0
  num_envs: 16

network:
  memory: gru
  last_action: false

algorithm:
  gamma: 0 # no answer changes the cards to come
  lr: {start: 5.0e-3}
  epsilon: {start: 1.0, end: 0.2}
  epsilon_repeat: 1
  train_freq: 128
  weight_decay: 0

train:
  steps: 1000000

eval:
  episodes: 20
