"""When layers run: their order, streams, the steps that result, and the `run` function."""
