"""Run the first Python example of the README, with whichever diffiface is installed."""

import platform
import re
import runpy
import tempfile
from pathlib import Path

readme = (Path(__file__).resolve().parent.parent / "README.md").read_text(encoding="utf-8")
example = re.findall(r"^```python\n(.*?)^```$", readme, re.MULTILINE | re.DOTALL)[0]
with tempfile.TemporaryDirectory() as folder:
    script = Path(folder, "example.py")
    script.write_text(example, encoding="utf-8")
    runpy.run_path(str(script), run_name="__main__")
system = f"{platform.system()} {platform.machine()}"
print(f"The README's example ran on {system}, Python {platform.python_version()}.")
