"""Intervals from inverting a profile likelihood or a rank test."""
