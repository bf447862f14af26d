"""Which module may import what, and that commands only wrap functions."""

import ast
import graphlib
import inspect
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import typer
from geolabel.support.options import READ_HELP

SOURCES = {
    ".".join(path.relative_to(root).with_suffix("").parts): path
    for root in Path(__file__).parents[2].glob("packages/*/src")
    for path in root.rglob("*.py")
    if not path.name.startswith("__")
}


def imports(nodes):
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return names


def everywhere(module):
    return imports(list(ast.walk(ast.parse(SOURCES[module].read_text(encoding="utf-8")))))


def test_imports_run_one_way():
    graph = {module: everywhere(module) & set(SOURCES) for module in SOURCES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES) > 50


def test_geolabel_has_no_torch_and_the_model_has_no_geometry():
    for module in SOURCES:
        banned = (
            {"torch", "tighnari_model"}
            if module.startswith("geolabel")
            else {"pyproj", "shapely", "geopandas", "scipy.spatial"}
        )
        assert not banned & everywhere(module), module


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        (
            "tighnari_model.training.stages, tighnari_model.inference.members, tighnari_model.presets",
            "polars numba scipy sklearn pandas pyproj rasterio matplotlib imagecodecs",
        ),
        ("tighnari_model.data.preparation", "torch"),
        ("geolabel.cli, tighnari_model.cli", "numpy polars pyarrow torch"),
    ],
)
def test_the_core_and_the_help_load_without_heavy_libraries(modules, absent):
    code = f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); import {modules}"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("package", ["geolabel", "tighnari_model"])
def test_each_command_has_its_functions_options_and_an_example(package):
    cli = import_module(f"{package}.cli").cli
    for name, command in typer.main.get_command(cli.app).commands.items():
        parameters = inspect.signature(getattr(import_module(package), name)).parameters
        options = {option.name: option for option in command.params if option.name not in {*READ_HELP, "json"}}
        assert set(options) == set(parameters) - {"options"} and f"{cli.name} {name} " in command.epilog
        for key, option in options.items():
            assert option.required or key == "output" or option.default == parameters[key].default
