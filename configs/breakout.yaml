# Atari's Breakout on the defaults, in minutes on a CPU. Needs the atari extra.
env:
  id: BreakoutNoFrameskip-v4
  api: atari

train:
  steps: 400000
