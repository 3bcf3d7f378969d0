# PQN on a compiled cart and pole. Run it from rlrun's source folder, which has examples/.
env:
  factory: examples.cart_pole:CartPole
  max_episode_steps: 500

replay:
  rollout_steps: 32

train:
  steps: 200000
