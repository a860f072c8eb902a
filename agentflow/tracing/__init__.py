"""Exports a run's events as OpenTelemetry traces."""
