"""Fitted models in production: streams, and the ONNX export."""
