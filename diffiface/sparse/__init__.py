"""Sparse Jacobians and Hessians: finding a pattern, colouring it, and filling it from a few products."""
