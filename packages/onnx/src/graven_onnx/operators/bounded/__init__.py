"""How operators take tensors whose lengths depend on the data. One that has no rule here refuses them."""
# ruff: noqa: F401

from graven_onnx.operators.bounded import row_wise, shapes
