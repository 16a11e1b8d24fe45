"""Writes TFLite files, and runs them on TensorFlow Lite Micro, LiteRT or as compiled C."""
