# POPGym's PositionOnlyCartPole: balance the pole without seeing a velocity.
env:
  id: popgym-PositionOnlyCartPoleEasy-v0

network:
  memory: gru

train:
  steps: 150000
