PYTHON ?= python3
BIN := .venv/bin
STAMP := .venv/.installed

.PHONY: demo test fuzz oldest newest windows arm lint docs bench survey install ipopt

demo: $(STAMP)
	$(BIN)/python examples/demo.py

test: $(STAMP)
	$(BIN)/pytest -n 2 $(ARGS)

lint: $(STAMP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The site's front page is build/site/index.html. A broken link or any other warning fails the build.
docs: $(STAMP)
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --doctree-dir build/doctrees docs build/site

bench: $(STAMP)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt casadi
	$(BIN)/python benchmarks/run.py --save build/speedups.json $(ARGS)
	for name in branches solvers waves bridges fits; do \
		echo && $(BIN)/python benchmarks/$$name.py --save build/speedups.json || exit; done
	$(BIN)/python benchmarks/plot.py build/speedups.json build/speedups.svg

survey:
	test -x .survey/bin/python || $(PYTHON) -m venv .survey
	.survey/bin/python -m pip install --quiet --requirement benchmarks/survey/requirements.txt --editable .
	.survey/bin/python benchmarks/survey $(ARGS)

fuzz: $(STAMP)
	cd tests && ../$(BIN)/python -m fuzz $(ARGS)

oldest:
	test -x .oldest/bin/python || $(PYTHON) -m venv .oldest
	.oldest/bin/python -m pip install --quiet numpy==2.1.0 scipy==1.14.0 llvmlite==0.45.0 $$(grep ^torch= constraints.txt) \
		--editable '.[jax,torch,autograd,dask,dev]'
	.oldest/bin/pytest -n 2 $(ARGS)

# On Linux, plain `torch` is a CUDA build of several GB. So it is left out unless pip's index has a CPU build.
# SciPy's type stubs hold NumPy back for a while after each release of it, so NumPy is upgraded apart.
newest:
	python="$${NEWEST:-$$($(PYTHON) .ci/newest_python.py)}" && "$$python" -m venv --clear .newest
	torch=torch; test "$$(uname)" != Linux || torch=$$(.newest/bin/python -m pip index versions torch 2>/dev/null \
		| grep -oE '[0-9.]+\+cpu' | sed -n '1s/^/torch==/p'); \
	.newest/bin/python -m pip install --quiet $$torch --editable '.[jax,autograd,dask,dev]'
	.newest/bin/python -m pip install --quiet --upgrade --no-warn-conflicts numpy
	.newest/bin/pytest -n 2 $(ARGS)

windows arm:
	.ci/emulate $@ $(ARGS)

install: $(STAMP)

# The import comes first because the tests are skipped without it, and a skip must not pass here.
ipopt: .ipopt/.installed
	.ipopt/bin/python -c 'import cyipopt'
	.ipopt/bin/python -m pytest --noconftest tests/optimize/test_ipopt.py $(ARGS)

# PyPI has no build of Ipopt, so it gets an environment of its own from conda-forge.
.ipopt/.installed: pyproject.toml constraints.txt
	@command -v micromamba >/dev/null || { echo "make ipopt needs micromamba on the PATH. Install it and try again." >&2; exit 1; }
	micromamba create --yes --quiet --prefix "$(CURDIR)/.ipopt" --override-channels -c conda-forge python=3.11 pip cyipopt
	.ipopt/bin/python -m pip install --quiet --constraint constraints.txt --editable . pytest
	touch $@

# Entry points live in the installed metadata, so a change of pyproject.toml installs again too.
$(STAMP): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[jax,torch,autograd,dask,dev,docs]'
	touch $@
