"""The compiled kernels at which pandas' own Python ends. That Python is followed as any library's is."""

from ...trace.dispatch import load_file

for _module in "elements", "moving", "objects", "reducing":
    load_file(f"{__name__}.{_module}")
