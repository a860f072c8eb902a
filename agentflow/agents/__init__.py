"""The agents that do tasks: the built-in tool loop, external commands, and teams of either."""
