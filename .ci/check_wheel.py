"""Check a wheel's contents, and take a gradient with it. Runs where it is installed without extras."""

import sys
import zipfile
from pathlib import Path

import numpy as np

import diffiface as di

root = Path(__file__).resolve().parent.parent
expected = {
    path.relative_to(package.parent).as_posix()
    for package in [root / "diffiface", *root.glob("backends/diffiface_*")]
    for path in [*package.rglob("*.py"), package / "py.typed"]
}
shipped = {name for name in zipfile.ZipFile(sys.argv[1]).namelist() if ".dist-info/" not in name}
assert shipped == expected, f"missing: {sorted(expected - shipped)}, extra: {sorted(shipped - expected)}"

assert Path(di.__file__).is_relative_to(sys.prefix), di.__file__
assert sorted(di.available_backends()) == ["finite", "tape"], di.available_backends()
x = np.linspace(0, 1, 50)
prep = di.prepare(lambda x: np.sum(np.sin(x)), np.zeros(50))
np.testing.assert_allclose(prep.gradient(x), np.cos(x), rtol=1e-14)
try:
    di.backend("jax")
except di.BackendError as error:
    assert "pip install" in str(error), error
else:
    raise AssertionError("jax should be missing")
print(f"The wheel has its {len(shipped)} files, and takes a gradient.")
