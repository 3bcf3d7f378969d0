# Tic-tac-toe by self-play, until it never loses. Then try `rlrun play`.
env:
  id: classic/tictactoe-v3
  api: turn-based

network:
  hidden: [128, 128]

train:
  steps: 150000
