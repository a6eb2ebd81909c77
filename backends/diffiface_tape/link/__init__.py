"""The last stage joins the kernels and the calls of NumPy into one built-in function."""
