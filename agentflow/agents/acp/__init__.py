"""Another coding agent, such as Claude Code, through the Agent Client Protocol (ACP).

It takes the place of a model. A call of one of our tools is that model's reply, and the result is
its next request. So a worker, a reviewer and the supervisor all run their usual loop.
"""
