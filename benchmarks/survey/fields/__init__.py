"""These modules hold the surveyed calls, grouped by field.

The calls are what the users of each package would write, and were chosen without trying them in diffiface. Do
not reword one to make it pass. Calls whose main work is in a package's own compiled code are left out. Each
imports its package itself, so that a missing package costs only its own calls. Check new ones with `--plain`.
"""
