"""From a frame and a formula to row blocks."""
