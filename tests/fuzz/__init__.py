"""The differential run behind `make fuzz`."""
