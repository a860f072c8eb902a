"""The three APIs: how a request is written in each, and how its reply is read."""
