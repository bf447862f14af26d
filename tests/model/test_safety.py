"""Nothing of the user's is lost, and damage never passes unseen."""

import shutil

import numpy as np
import polars as pl
import pytest
import tighnari_model
from commands import run
from disks import files_limited_to
from geolabel import InputError
from PIL import Image
from tighnari_model import explain, export, predict, prepare, train
from tighnari_model.data.store import Store
from virtual import LAYERS, QUICK

pytestmark = pytest.mark.xdist_group("virtual")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_picture_replaces_only_its_own_geotiff(model, climate, tmp_path):
    options = {"rasters": climate, "species": "Pluvia media"}
    shutil.copy(climate / "soil.tif", tmp_path)
    with pytest.raises(InputError, match="map did not write it"):
        tighnari_model.map(model, **options, output=tmp_path / "soil.png")
    assert (tmp_path / "soil.tif").read_bytes() == (climate / "soil.tif").read_bytes()
    for _ in range(2):
        assert all(path.exists() for path in tighnari_model.map(model, **options, output=tmp_path / "range.png"))


def test_maps_never_replace_a_strangers_file(model, climate, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(InputError, match=r"index\.html, which this command did not write"):
        tighnari_model.map(model, rasters=climate, output=tmp_path)


def test_prepare_leaves_a_users_file_in_its_folder(world, tmp_path):
    store = prepare(features=world.features, output=tmp_path)
    world.pa.write(store / "pa.parquet")
    prepare(features=world.features.drop("soil"), output=store)
    assert pl.read_parquet(store / "pa.parquet").height == 200


@pytest.mark.parametrize("option", ["output", "probabilities"])
def test_predictions_cannot_replace_a_models_file(model, plots, option):
    with pytest.raises(InputError, match="would overwrite the input"):
        predict(model, features=plots.drop("species"), **{option: model / "pa.parquet"})


@pytest.mark.parametrize("writer", ["maps", "picture", "lists", "probabilities", "explanation", "export"])
def test_a_full_disk_is_reported_and_the_old_output_survives(model, climate, plots, tmp_path, writer):
    sites = {"rasters": climate, "sites": plots.select("lon", "lat")}
    write = {
        "maps": lambda: tighnari_model.map(model, rasters=climate, output=tmp_path / "maps"),
        "picture": lambda: tighnari_model.map(
            model, rasters=climate, species="Pluvia media", output=tmp_path / "a.png"
        ),
        "lists": lambda: predict(model, **sites, output=tmp_path / "lists.geojson"),
        "probabilities": lambda: predict(model, **sites, probabilities=tmp_path / "values.csv"),
        "explanation": lambda: explain(model, species="Pluvia media", output=tmp_path / "explanation"),
        "export": lambda: export(model, output=tmp_path / "export"),
    }[writer]
    write()
    before = contents(tmp_path)
    for room in (0, 3000, max(map(len, before.values())) - 100):
        with pytest.raises((OSError, InputError), match="space"), files_limited_to(room):
            write()
        assert contents(tmp_path) == before


@pytest.mark.parametrize("room", [3000, 20_000, 100_000])
def test_prepare_and_train_report_a_full_disk_and_then_go_on(world, download, tmp_path, room):
    steps = [
        lambda: prepare(features=world.features, images=download / "SatelitePatches/PA-train", output=tmp_path / "s"),
        lambda: train(
            pa=world.pa,
            store=tmp_path / "s",
            preset="tiny",
            config={"near": {"models": 1, "epochs": 1}},
            output=tmp_path / "m",
        ),
    ]
    for step in steps:
        with pytest.raises((OSError, InputError), match="space"), files_limited_to(room):
            step()
        step()
    assert len(predict(tmp_path / "m", store=tmp_path / "s", sites=world.pa, set="pa")) == 200


def test_images_that_swap_names_or_links_are_packed_again(tmp_path):
    (folder := tmp_path / "images").mkdir()
    for shade in (10, 20, 30):
        Image.new("L", (8, 8), shade).save(tmp_path / f"{shade}.png")

    def packed():
        return Store.open(prepare(images=folder, output=tmp_path / "store")).sources[0].values[:, 0, 0, 0].tolist()

    shutil.copy(tmp_path / "10.png", folder / "1.png")
    (folder / "2.png").symlink_to(tmp_path / "20.png")
    assert packed() == [10, 20]
    for old, new in ("1", "3"), ("2", "1"), ("3", "2"):
        (folder / f"{old}.png").rename(folder / f"{new}.png")
    assert packed() == [20, 10]
    (folder / "1.png").unlink()
    (folder / "1.png").symlink_to(tmp_path / "30.png")
    assert packed() == [30, 10]


def zero_some_bytes(path):
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(content[:middle] + bytes(64) + content[middle + 64 :])


@pytest.mark.parametrize("name", ["near-0.safetensors", "trees.safetensors", "pa.parquet"])
def test_a_damaged_model_is_refused_by_predict_and_train(model, climate, plots, tmp_path, name):
    copy = shutil.copytree(model, tmp_path / "model")
    zero_some_bytes(copy / name)
    with pytest.raises(InputError, match=f"{name} is missing or damaged"):
        predict(copy, features=plots.drop("species"))
    with pytest.raises(InputError, match="delete the folder and train again"):
        train(pa=plots.drop(LAYERS), rasters=climate, categorical="soil", config=QUICK, output=copy)


def test_a_damaged_store_is_refused_and_prepare_repairs_it(tmp_path):
    values = np.random.default_rng(0).random((50, 2, 4, 4), np.float32)
    np.savez(tmp_path / "cube.npz", survey_id=np.arange(50), values=values)
    store = prepare(cube=tmp_path / "cube.npz", output=tmp_path / "store")
    zero_some_bytes(next(store.glob("sources/*/values.npy")))
    with pytest.raises(InputError, match="run the same prepare command again"):
        Store.open(store).sources[0].values  # noqa: B018
    assert np.array_equal(Store.open(prepare(cube=tmp_path / "cube.npz", output=store)).sources[0].values, values)


def test_a_truncated_table_and_a_foreign_manifest_end_in_messages(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "store")
    (copy / "po.parquet").write_bytes((copy / "po.parquet").read_bytes()[:500])
    with pytest.raises(InputError, match=r"po\.parquet is missing or damaged"):
        train(store=copy, output=None)
    (copy / "store.json").write_text('["apples"]')
    assert "did not write it" in run("tighnari_model", "train", "--store", copy, status=1, cwd=tmp_path).stderr
