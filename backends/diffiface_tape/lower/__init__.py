"""The first stage rewrites a program in the primitives that kernels have."""
