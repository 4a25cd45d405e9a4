"""The release. The build reads it here, and saved fits record it."""

__version__ = "0.1.0"
