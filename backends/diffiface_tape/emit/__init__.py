"""The third stage chooses each kernel's loops, and writes it as LLVM IR."""
