"""Calls a built library with NumPy arrays."""
