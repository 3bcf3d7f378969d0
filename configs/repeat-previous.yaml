# POPGym's RepeatPrevious: name the suit of the card from four steps ago.
env:
  id: popgym-RepeatPreviousEasy-v0

network:
  memory: gru

train:
  steps: 150000
