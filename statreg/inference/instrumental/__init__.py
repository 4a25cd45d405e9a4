"""Inference with instruments."""
