# The rules of index.html, under node.
env:
  command: [node, train.mjs]
  arenas: 16
  max_episode_steps: 250
train: {steps: 30000}
