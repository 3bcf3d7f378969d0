"""The Q-network as a torso, a core and a head, and the mixers that give a team's value."""
