# Learn from the logged episodes in ./Data. Tuned on Ledger, the example that `make offline` runs.
data:
  path: Data
  validation: 0.05

network:
  hidden: [128, 64]

algorithm:
  gamma: 0.99
  weight_decay: 0.1 # without it, a run this long learns the episodes by heart
  cql: 0.0 # try 0.1 where the logged player seldom explores

train:
  steps: 15000 # updates

# Without one of these, the best weights are the last.
eval:
  # scorer: mygame:score
  # env: {id: Taxi-v4}
