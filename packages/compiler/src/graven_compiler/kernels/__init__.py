"""Kernels: each plans, and then writes, the function of one layer. docs/kernels.md describes them."""
