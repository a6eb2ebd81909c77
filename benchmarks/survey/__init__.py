"""Measure how much of other people's scientific code diffiface differentiates, unchanged and correctly."""
