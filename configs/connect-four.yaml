# Connect Four by self-play, in OpenSpiel.
env:
  id: open_spiel:connect_four
  api: turn-based
  kwargs: {egocentric_obs_tensor: true} # the board from the mover's side
  num_envs: 32

algorithm:
  train_freq: 32

replay:
  capacity: 500000

train:
  steps: 8000000

eval:
  opponent: mcts:100
