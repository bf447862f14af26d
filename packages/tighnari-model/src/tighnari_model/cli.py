"""The `tighnari-model` command. Each subcommand hands its options to the public function of the same name."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from geolabel.support.console import READING, CommandLine, Options
from typer import Argument, Option

from tighnari_model.process import own_the_process
lazy from tighnari_model.members import titles_of
lazy from tighnari_model.model_folder import ModelFolder
lazy from tighnari_model.reporting.run_page import f1_rows

cli = CommandLine(
    "tighnari-model",
    "Train and run multimodal experts that predict which species grow at a place.",
    "demo",
    silent=os.environ.get("RANK", "0") != "0",  # of the processes that `torchrun` starts, only the first prints
)

Store = Annotated[Path, Option(help="The folder that prepare wrote.")]
AnyStore = Annotated[Path | None, Option(help="The folder that prepare wrote.")]
Rasters = Annotated[
    list[str] | None, Option(metavar="[NAME=]FILE", help="Predictors: a file, folder or quoted pattern.")
]
Features = Annotated[list[str] | None, Option(metavar="[SET=]TABLE", help="Predictors by survey id.")]
Categorical = Annotated[list[str] | None, Option(metavar="NAME", help="A layer or column of class codes.")]
Species = Annotated[list[str] | None, Option(metavar="NAME", help="Only this species; may be repeated.")]
Area = Annotated[str | None, Option(metavar="FILE|W,S,E,N", help="The area to map: polygons, or a box in degrees.")]
Scenario = Annotated[
    bool | None,
    Option(help="Whether the predictors are another time's, so that only the environment counts. By default, judged."),
]
Trust = Annotated[
    list[str] | None, Option(metavar="NAME", help="Take this input as it is, though it is missing or looks mis-scaled.")
]
Device = Annotated[str, Option(help="A torch device, such as cpu or cuda:1.")]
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


def _submitted(result: Any, options: Options) -> None:
    if isinstance(result, dict):
        titles = titles_of(ModelFolder.open(options["output"] / "model"))

        for name, *figures in [["F1 on simulated data", "all", "near", "far"], *f1_rows(result, titles)]:
            print(f"{name:22}", *(f"{figure:>6}" for figure in figures))
    print(f"Wrote {options['output'] / 'report.html'} and {options['output'] / 'submission.csv'}")


def _listed(paths: list[Path], options: Options) -> None:
    print("Wrote", *paths, sep="\n  ")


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


@cli.command("--features predictors.csv --cube landsat=landsat.npz -o store", shared=READING)
def prepare(
    glc: Annotated[Path | None, Option(help="A GeoLifeCLEF download.")] = None,
    po: Annotated[Path | None, Option(help="With --glc: the aggregated PO surveys to pack.")] = None,
    features: Features = None,
    categorical: Categorical = None,
    cube: Annotated[
        list[str] | None, Option(metavar="[SET:]NAME=FILE", help="An .npz of survey_id and values.")
    ] = None,
    images: Annotated[
        list[str] | None,
        Option(metavar="[SET=]DIR", help="Pictures named for their surveys, or geolabel sample's patches."),
    ] = None,
    threads: Threads = None,
    output: Folder = Path("store"),
) -> None:
    """Pack features into a store. A source serves every set unless it names pa, po, background or sites."""


@cli.command("--po gbif.zip --rasters climate/ -o model", shared=READING)
def train(
    pa: Pa = None,
    po: Po = None,
    rasters: Rasters = None,
    features: Features = None,
    store: AnyStore = None,
    categorical: Categorical = None,
    background: Annotated[
        Path | None, Option(help="Without plots, sites to contrast the records with. By default, from --rasters.")
    ] = None,
    area: Area = None,
    sites: Annotated[Path | None, Option(help="Where it will predict, to size the validation blocks by.")] = None,
    vote_po: Annotated[Path | None, Option(help="Strictly aggregated records, to vote at far sites.")] = None,
    preset: Preset = "default",
    config: Config = None,
    seed: Seed = 0,
    threads: Threads = None,
    output: Folder = Path("model"),
) -> None:
    """Train and validate a model of every species. The same command resumes."""


@cli.command("model --rasters climate/ --sites sites.csv --probabilities values.csv", shared=READING)
def predict(
    model: Model,
    sites: Annotated[
        Path | None, Option(help="The sites, or their partition. A GeoLifeCLEF store brings its own.")
    ] = None,
    rasters: Rasters = None,
    features: Features = None,
    store: AnyStore = None,
    probabilities: Annotated[
        Path | None, Option(help="A .parquet, .csv or .gpkg file with a column per species.")
    ] = None,
    species: Annotated[list[str] | None, Option(metavar="NAME", help="Only this species' probabilities.")] = None,
    scenario: Scenario = None,
    trust: Trust = None,
    votes: Annotated[
        Path | None, Option(help="geolabel vote's output, in place of the model's own hard votes.")
    ] = None,
    member: Annotated[
        str | None,
        Option(help="Use one member alone: near, far, trees, smooth, pa-kriging, po-kriging, pa-vote or po-vote."),
    ] = None,
    set: Annotated[Literal["sites", "pa", "po"], Option(help="Whose sources to look the sites up in.")] = "sites",
    categorical: Categorical = None,
    device: Device = "auto",
    threads: Threads = None,
    output: Annotated[
        Path, Option("--output", "-o", help="A .csv in the Kaggle form, or a .parquet, .gpkg or .geojson table.")
    ] = Path("predictions.csv"),
) -> None:
    """Predict each site's species."""


@cli.command("model --rasters climate/ --future climate-2080/ -o maps", _listed, shared=READING)
def map(
    model: Model,
    rasters: Rasters = None,
    future: Annotated[
        list[str] | None, Option(metavar="[NAME=]FILE", help="Layers that replace those of the same name.")
    ] = None,
    store: AnyStore = None,
    sites: Annotated[Path | None, Option(help="With --store: the output of geolabel grid.")] = None,
    species: Species = None,
    area: Area = None,
    cell_km: Annotated[float | None, Option(help="The side of a cell. By default, the finest layer's.")] = None,
    uncertainty: Annotated[bool, Option("--uncertainty", help="Also map the spread among the folds' models.")] = False,
    scenario: Scenario = None,
    trust: Trust = None,
    categorical: Categorical = None,
    device: Device = "auto",
    threads: Threads = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A folder, by default maps; or, for one species, a .png.")
    ] = None,
) -> None:
    """Map every species, now and in a future, as GeoTIFFs and a page."""


@cli.command("model --species 'Carex flacca' -o explanation", _listed)
def explain(
    model: Model,
    species: Species = None,
    device: Device = "auto",
    threads: Threads = None,
    output: Folder = Path("explanation"),
) -> None:
    """Show which predictors matter to each species, and how."""


@cli.command("model -o shared-model")
def export(model: Model, output: Folder = Path("exported-model")) -> None:
    """Write a model that can be shared, since it holds no survey's place or predictors."""


@cli.command("--store store --pa plots.csv --comparison fusion -o ablation", _compared)
def ablate(
    store: Store,
    pa: Pa = None,
    po: Po = None,
    comparison: Annotated[
        list[str] | None, Option(help="images, cubes, fusion, data or aggregation. By default, the first four.")
    ] = None,
    backbone: Annotated[list[str] | None, Option(help="A timm name to compare.")] = None,
    preset: Preset = "default",
    config: Config = None,
    seeds: Annotated[int, Option(min=1, help="How many seeds for each variant.")] = 3,
    output: Folder = Path("ablation"),
) -> None:
    """Compare backbones, fusions, uses of the data or aggregations, on held-out blocks of PA surveys."""


def main() -> None:
    """Run the command line."""
    own_the_process()
    cli.main()
