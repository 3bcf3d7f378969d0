"""Playing in environments while training or evaluating: the actor, and the records of its episodes."""
