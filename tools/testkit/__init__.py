"""What the tests of every layer and the benchmarks share. docs/contributing.md lists it."""
