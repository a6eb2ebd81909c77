"""Passes that turn one program into another."""
