"""x, args and results as nests of arrays: taking them apart, recognising them and rebuilding them."""
