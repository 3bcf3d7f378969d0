# Actions that pick from a set of any size. Run it from rlrun's source folder, which has examples/.
env:
  factory: examples.knapsack:Knapsack

network:
  picks_from: items

train:
  steps: 200000

log:
  info: [share]
