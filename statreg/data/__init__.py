"""Frames of any library, read as columns of numbers or labels."""
