"""Plumbing that knows nothing of derivatives."""
