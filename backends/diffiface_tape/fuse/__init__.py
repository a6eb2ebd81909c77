"""The second stage groups the nodes into kernels, and plans their memory."""
