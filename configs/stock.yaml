# A shop with its own torso, metric and curriculum. Run it from rlrun's source folder, which has examples/.
env:
  factory: examples.stock:Stock
  kwargs: {products: 3, demand: 2}

network:
  torso: {type: "examples.stock:PerProduct", kwargs: {width: 16}}
  hidden: [64]

train:
  steps: 60000
  callbacks:
    - {type: "examples.stock:RisingDemand", kwargs: {demands: [3, 4]}}

log:
  info: [fill_rate]
