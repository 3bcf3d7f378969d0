# Atari's Pong on the defaults, in minutes on a CPU. Needs the atari extra.
env:
  id: PongNoFrameskip-v4
  api: atari

train:
  steps: 250000
