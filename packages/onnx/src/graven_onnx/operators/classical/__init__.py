"""The operators of `ai.onnx.ml`, in which scikit-learn, LightGBM and XGBoost are exported."""
# ruff: noqa: F401

from graven_onnx.operators.classical import encoders, linear, preprocessing, support_vectors, trees
