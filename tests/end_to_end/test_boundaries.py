"""Which module may import what, and that commands only wrap functions."""

import ast
import graphlib
import inspect
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
import typer
from geolabel.support.options import READ_HELP

SOURCES = {
    ".".join(path.relative_to(root).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
    for root in Path(__file__).parents[2].glob("packages/*/src")
    for path in root.rglob("*.py")
}
MODEL = [module for module in SOURCES if module.startswith("tighnari_model")]
GEOMETRY = {"aggregate", "partition", "vote", "neighbors", "folds", "background", "block_of", "moved_ids"}


def imports(module):
    """Every module that it imports, also inside functions, and every name that it takes from one."""
    names = set()
    for node in ast.walk(SOURCES[module]):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return names


def own_imports(module):
    return {name for found in imports(module) for name in (found, f"{found}.__init__") if name in SOURCES}


def folder_of(module):
    """A package's folder, or a module that lies in none."""
    return ".".join(module.split(".")[:2])


def test_the_sources_are_found():
    assert len(MODEL) > 40 and len(SOURCES) - len(MODEL) > 40


def test_imports_run_one_way_between_modules():
    graphlib.TopologicalSorter(
        {module: own_imports(module) - {module} for module in SOURCES if "__" not in module}
    ).prepare()


def test_imports_run_one_way_between_folders():
    order = graphlib.TopologicalSorter()
    for module in SOURCES:
        order.add(folder_of(module), *{folder_of(other) for other in own_imports(module)} - {folder_of(module)})
    order.prepare()


def test_the_model_imports_only_geolabel_itself_and_its_support():
    used = {folder_of(other) for module in MODEL for other in own_imports(module) if other.startswith("geolabel")}
    assert used == {"geolabel.__init__", "geolabel.support"}


def test_geolabel_has_no_torch():
    for module in SOURCES.keys() - MODEL:
        assert not {"torch", "tighnari_model"} & {name.partition(".")[0] for name in imports(module)}, module


def test_only_geography_asks_for_geometry():
    def asks(module):
        dotted = {ast.unparse(node) for node in ast.walk(SOURCES[module]) if isinstance(node, ast.Attribute)}
        geometry = {"pyproj", "shapely", "geopandas", "scipy.spatial", *(f"geolabel.{name}" for name in GEOMETRY)}
        return geometry & (dotted | imports(module))

    assert [module for module in MODEL if asks(module)] == ["tighnari_model.geography"]


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        (
            "tighnari_model.training.experts, tighnari_model.nn.scoring, tighnari_model.presets",
            "polars numba scipy sklearn pandas pyproj rasterio matplotlib imagecodecs",
        ),
        ("tighnari_model.commands.prepare", "torch"),
        ("tighnari_model.commands.predict", "numba scipy sklearn pyproj rasterio shapely matplotlib timm"),
        ("geolabel.cli, tighnari_model.cli", "numpy polars pyarrow torch"),
    ],
    ids=["training", "prepare", "predict", "help"],
)
def test_the_core_and_the_help_load_without_heavy_libraries(modules, absent):
    code = f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); import {modules}"
    assert subprocess.run([sys.executable, "-c", code], check=False, timeout=120).returncode == 0


def test_the_model_pins_a_geolabel_that_no_public_index_can_serve():
    geolabel, model = (
        tomllib.loads((Path(__file__).parents[2] / f"packages/{name}/pyproject.toml").read_text())["project"]
        for name in ("geolabel", "tighnari-model")
    )
    assert "+" in geolabel["version"] and f"geolabel=={geolabel['version']}" in model["dependencies"]


@pytest.mark.parametrize("package", ["geolabel", "tighnari_model"])
def test_each_command_has_its_functions_options_and_an_example(package):
    cli = import_module(f"{package}.cli").cli
    for name, command in typer.main.get_command(cli.app).commands.items():
        parameters = inspect.signature(getattr(import_module(package), name)).parameters
        options = {option.name: option for option in command.params if option.name not in {*READ_HELP, "json"}}
        assert set(options) == set(parameters) - {"options"} and f"{cli.name} {name} " in command.epilog
        for key, option in options.items():
            assert option.required or key == "output" or option.default == parameters[key].default
