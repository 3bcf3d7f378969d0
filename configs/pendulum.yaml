# A continuous action, on the defaults.
env:
  id: Pendulum-v1

train:
  steps: 30000
