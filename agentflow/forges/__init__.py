"""The services that host issues and pull requests."""
