"""The `tighnari-model` command. Each subcommand hands its options to the public function of the same name."""

import ctypes
import os
import platform
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

from geolabel.support.console import CommandLine, Options
from geolabel.support.options import READ_HELP, ReadOptions
from typer import Argument, Option

cli = CommandLine(
    "tighnari-model",
    "Train and run multimodal experts that predict which species grow at a place.",
    "demo",
    silent=os.environ.get("RANK", "0") != "0",  # of the processes that `torchrun` starts, only the first prints
)

Store = Annotated[Path, Option(help="The folder that prepare wrote.")]
Model = Annotated[Path, Argument(help="The folder that train wrote.")]
Pa = Annotated[Path | None, Option(help="Presence-absence surveys. A GeoLifeCLEF store brings its own.")]
Po = Annotated[Path | None, Option(help="Presence-only records, raw or aggregated.")]
Preset = Annotated[
    Literal["default", "paper", "tiny"], Option(help="Our best, the paper's recipe, or a toy for tests.")
]
Config = Annotated[Path | None, Option(help="A TOML file of settings that override the preset.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Folder = Annotated[Path, Option("--output", "-o", help="The folder to write.")]
Threads = Annotated[int | None, Option(min=1, help="By default, every core.")]
_READING = [
    Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, Option(help=READ_HELP[name])])
    for name, kind in get_type_hints(ReadOptions).items()
]


def _submitted(result: Any, options: Options) -> None:
    if isinstance(result, dict):
        from tighnari_model.model_folder import ModelFolder
        from tighnari_model.reporting.run_page import f1_rows, titles_of

        titles = titles_of(ModelFolder.open(options["output"] / "model"))

        for name, *figures in [["F1 on simulated data", "all", "near", "far"], *f1_rows(result, titles)]:
            print(f"{name:22}", *(f"{figure:>6}" for figure in figures))
    print(f"Wrote {options['output'] / 'report.html'} and {options['output'] / 'submission.csv'}")


def _compared(table: Any, options: Options) -> None:
    print("| comparison | variant | F1 | near | far | BCE |\n| --- | --- | --- | --- | --- | --- |")
    for row in table.rows(named=True):
        cells = [
            "–"
            if row[name] is None
            else f"{row[name]:.{digits}f}" + ("" if row[f"{name}_sd"] is None else f" ± {row[f'{name}_sd']:.{digits}f}")
            for name, digits in {"f1": 3, "f1_near": 3, "f1_far": 3, "bce": 4}.items()
        ]
        print("|", " | ".join([row["comparison"], row["variant"], *cells]), "|")
    print(f"Wrote {options['output'] / 'ablation.csv'}")


@cli.command("-o demo", _submitted)
def demo(seed: Seed = 0, output: Folder = Path("demo")) -> None:
    """Simulate a small GeoLifeCLEF download, and run everything on it."""


@cli.command("GeoLifeCLEF25 -o run", _submitted)
def run(
    glc_dir: Annotated[Path, Argument(help="The unpacked download.")],
    preset: Preset = "default",
    config: Config = None,
    seed: Seed = 0,
    output: Folder = Path("run"),
) -> None:
    """Go from a GeoLifeCLEF download to submission.csv. Finished steps are not repeated."""


@cli.command("--features predictors.csv --cube landsat=landsat.npz -o store", shared=_READING)
def prepare(
    glc: Annotated[Path | None, Option(help="A GeoLifeCLEF download.")] = None,
    po: Annotated[Path | None, Option(help="With --glc: the aggregated PO surveys to pack.")] = None,
    features: Annotated[list[str] | None, Option(metavar="[SET=]TABLE", help="Predictors by survey id.")] = None,
    categorical: Annotated[list[str] | None, Option(metavar="COLUMN", help="A column of class codes.")] = None,
    cube: Annotated[
        list[str] | None, Option(metavar="[SET:]NAME=FILE", help="An .npz of survey_id and values.")
    ] = None,
    images: Annotated[
        list[str] | None,
        Option(metavar="[SET=]DIR", help="Pictures named for their surveys, or geolabel sample's patches."),
    ] = None,
    threads: Annotated[int | None, Option(min=1, help="By default, every core.")] = None,
    output: Folder = Path("store"),
) -> None:
    """Pack features into a store. A source serves every set unless it names pa, po or sites."""


@cli.command("--store store --pa plots.csv --po records.csv -o model")
def train(
    store: Store,
    pa: Pa = None,
    po: Po = None,
    vote_po: Annotated[Path | None, Option(help="Strictly aggregated records, to vote at far sites.")] = None,
    preset: Preset = "default",
    config: Config = None,
    seed: Seed = 0,
    output: Folder = Path("model"),
) -> None:
    """Train the experts that the data allow. The same command resumes."""


@cli.command("model --store store --sites sites.csv -o predictions.csv")
def predict(
    model: Model,
    store: Store,
    sites: Annotated[
        Path | None, Option(help="The sites, or their partition. A GeoLifeCLEF store brings its own.")
    ] = None,
    votes: Annotated[
        Path | None, Option(help="geolabel vote's output, in place of the model's own hard votes.")
    ] = None,
    probabilities: Annotated[Path | None, Option(help="A .parquet file with a column per species.")] = None,
    member: Annotated[str | None, Option(help="Use one member alone: near, far, trees, pa-vote or po-vote.")] = None,
    set: Annotated[Literal["sites", "pa", "po"], Option(help="Whose sources to look the sites up in.")] = "sites",
    device: Annotated[str, Option(help="A torch device, such as cpu or cuda:1.")] = "auto",
    output: Annotated[
        Path, Option("--output", "-o", help="A .csv in the Kaggle form, or a .parquet, .gpkg or .geojson table.")
    ] = Path("predictions.csv"),
) -> None:
    """Predict each site's species."""


@cli.command("model --store grid-store --sites grid.parquet --species 'Carex flacca' -o range.png")
def map(
    model: Model,
    store: Store,
    sites: Annotated[Path, Option(help="The output of geolabel grid.")],
    species: Annotated[str, Option(help="One of the model's species.")],
    output: Annotated[Path, Option("--output", "-o", help="A .png; a .tif is written beside it.")] = Path("range.png"),
) -> None:
    """Draw a species' predicted range, as PNG and GeoTIFF."""


@cli.command("--store store --pa plots.csv --comparison fusion -o ablation", _compared)
def ablate(
    store: Store,
    pa: Pa = None,
    po: Po = None,
    comparison: Annotated[
        list[str] | None, Option(help="images, cubes, fusion or data. By default, all that the data allow.")
    ] = None,
    backbone: Annotated[list[str] | None, Option(help="A timm name to compare.")] = None,
    preset: Preset = "default",
    config: Config = None,
    seeds: Annotated[int, Option(min=1, help="How many seeds for each variant.")] = 3,
    output: Folder = Path("ablation"),
) -> None:
    """Run the paper's four comparisons on held-out blocks of PA surveys."""


def _keep_freed_memory() -> None:
    """Have glibc keep a step's freed tensors for the next. Paging them in again takes a quarter of a small step.

    This lasts for the whole process, so only the command line does it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 512 << 20)
        mallopt(mmap_threshold, 32 << 20)  # the most that it allows


def main() -> None:
    """Run the command line."""
    _keep_freed_memory()
    cli.app()
