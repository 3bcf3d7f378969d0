"""The vector environments for one agent."""
