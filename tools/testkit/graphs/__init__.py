"""Builds tensor graphs, and runs them as compiled C."""
