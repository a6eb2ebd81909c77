"""Checks of derivatives for users, and of backends for their authors."""
