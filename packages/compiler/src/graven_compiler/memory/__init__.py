"""Where tensors live: allocations, their lifetimes, their offsets in pools, and memory scopes."""
