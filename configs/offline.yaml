# Learn from the logged episodes in ./Data. Tuned on Ledger, the example that `make offline` runs.
data:
  path: Data
  validation: 0.05

algorithm:
  gamma: 0.99
  cql: auto # raise it, up to 0.1, to keep closer to the logged player

train:
  steps: 15000 # updates

# Without one of these, estimates from the logs choose the best weights.
eval:
  # scorer: mygame:score
  # env: {id: Taxi-v4}
