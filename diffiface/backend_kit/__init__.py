"""What the backends that wrap a library share."""
