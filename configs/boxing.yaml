# Atari's Boxing on the defaults, in minutes on a CPU. Needs the atari extra.
env:
  id: BoxingNoFrameskip-v4
  api: atari

train:
  steps: 400000
