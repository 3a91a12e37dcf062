PYTHON ?= python3
BIN := .venv/bin
SCENE ?= demo/scene.tif
# Through the environment, so that the shell takes any path for text.
export DEMO_SCENE = $(value SCENE)

.PHONY: demo test check format benchmark

demo: .venv/plot.installed
	mkdir -p demo
	test "$$DEMO_SCENE" != demo/scene.tif || $(BIN)/python -m scripts.demo_scene demo/scene.tif
	$(BIN)/bayesedge detect --overwrite -v -- "$$DEMO_SCENE" demo/edges.tif
	$(BIN)/bayesedge preview --overwrite demo/edges.tif demo/edges.png
	@echo "The edges are in demo/edges.tif, and a picture of them in demo/edges.png."

test: .venv/test.installed
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

check: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/test.installed
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

benchmark: .venv/test.installed
	$(BIN)/python -m scripts.benchmark

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	$(BIN)/python -m compileall -q bayesedge_core pipeline
	touch $@
