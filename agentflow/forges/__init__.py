"""The services that host pull requests."""
