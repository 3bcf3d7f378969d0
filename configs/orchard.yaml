# A pygame game from its own screen, on the defaults. Run it from rlrun's source folder, which has examples/.
env:
  factory: examples.orchard:Orchard

train:
  steps: 20000
