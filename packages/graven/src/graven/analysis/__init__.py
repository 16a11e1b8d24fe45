"""Answers questions about a model file: what it holds, and what other number formats would cost it."""
