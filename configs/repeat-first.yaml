# POPGym's RepeatFirst: name the suit of the episode's first card at every step.
env:
  id: popgym-RepeatFirstEasy-v0

network:
  memory: gru

train:
  steps: 150000
