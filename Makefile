PYTHON ?= python3
BIN := .venv/bin
# DALI and FFCV are tested where installed: make test EXTRAS=dev,dali,ffcv
EXTRAS ?= dev
comma := ,
INSTALLED := .venv/installed-$(subst $(comma),-,$(EXTRAS))

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/fastplm demo

# Two workers of one thread each: the tests' networks are too small to gain from more.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

# mypy and import-linter read a copy laid out as the package is installed, with loaders/ and recipes/ inside fastplm/.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/types && mkdir -p build/types
	cp -R fastplm benches pyproject.toml build/types && cp -R loaders recipes build/types/fastplm
	cd build/types && ../../$(BIN)/mypy --cache-dir ../../.mypy_cache fastplm benches
	cd build/types && ../../$(BIN)/lint-imports --no-cache --no-logo

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$(EXTRAS)]"
	touch $@ .venv/installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv
