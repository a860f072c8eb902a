"""Reads and runs the files of other tools."""
