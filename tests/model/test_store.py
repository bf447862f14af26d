import shutil

import geolabel
import numpy as np
import polars as pl
import pytest
import rasterio
import torch
from geolabel import InputError
from networks import build, features_of, untrained
from PIL import Image
from tighnari_model import prepare, train
from tighnari_model.data.store import Store
from tighnari_model.ingest import formats, packing


def assert_as_on_disk(folder, features, row, split, id_):
    with rasterio.open(next(folder.glob(f"SatelitePatches/{split}/**/{id_}.tiff"))) as raster:
        expected = {"image": raster.read()}
    for name, word in {"landsat": "Landsat", "climate": "Bioclim"}.items():
        cube = torch.load(next(folder.glob(f"*{word}*/cubes/{split}/**/*_{id_}_cube.pt")), weights_only=True)
        assert not cube.is_contiguous()
        expected[name] = cube.numpy()
    for name, values in expected.items():
        np.testing.assert_array_equal(features.arrays[name].take(np.array([row]))[0], values)


def test_pa_and_po_surveys_with_one_id_keep_their_own_features(download, store):
    features, sets = features_of(store, {"pa": None, "po": None})
    assert sets["pa"]["survey_id"][0].as_py() == sets["po"]["survey_id"][0].as_py() == 1
    for row, split in {0: "PA-train", 200: "PO-train"}.items():
        assert_as_on_disk(download, features, row, split, 1)
        table = pl.read_csv(download / f"EnvironmentalValues/Elevation/GLC25-{split}-elevation.csv")
        assert features.table[row, features.schema.numeric.index("Elevation")] == pytest.approx(table["Elevation"][0])
    assert [len(source.index) for source in Store.open(store).serving("po")] == [len(sets["po"])] * 9
    assert {"LandCover-1", "region"} <= set(features.schema.categories)


def test_the_real_sample_packs_exactly_and_trains_the_paper_network(data, tmp_path):
    folder = data / "glc25-sample"
    store = prepare(glc=folder, output=tmp_path / "store")
    table = geolabel.convert(store / "sites.parquet").table.filter(pl.col("survey_id").is_in([642, 5000108]))
    sets = {"sites": geolabel.Surveys(table.with_columns(species=pl.Series([[1], [2]])))}
    network, loader = build(store, {"image": {"pretrained": False}}, "paper", sets)
    assert_as_on_disk(folder, loader.features, 1, "PA-test", 5000108)
    image, landsat, climate = network.encoders
    assert (image.width, landsat.shape, climate.shape) == (1024, [6, 4, 20], [4, 18, 12])
    assert [encoder.backbone.layers[0].blocks[0].window_size for encoder in network.encoders] == [
        (8, 8),
        (2, 3),
        (3, 2),
    ]
    assert not [name for name in untrained(network, loader, [1] * 4) if "patch_embed" in name or "fusion" in name]


def test_corrupt_and_missing_files_are_named_and_masked(download, tmp_path, caplog):
    folder = shutil.copytree(download, tmp_path / "glc", ignore=shutil.ignore_patterns("PO-train"))
    patch, cube = next(folder.glob("**/2.tiff")), next(folder.glob("Bioclim*/**/*_3_cube.pt"))
    patch.write_bytes(patch.read_bytes()[:3000])
    cube.write_bytes(cube.read_bytes()[:2000] + b"flip" + cube.read_bytes()[2004:])
    next(folder.glob("**/4.tiff")).unlink()
    features, _ = features_of(prepare(glc=folder, output=tmp_path / "store"), {"pa": None})
    assert [np.flatnonzero(~array.present).tolist() for array in features.arrays.values()] == [[1, 3], [], [2]]
    assert "1 unreadable and 1 missing" in caplog.text and str(patch) in caplog.text
    assert pl.read_csv(tmp_path / "store/problems.csv")["file"].to_list() == [
        str(patch),
        "image of survey 4",
        str(cube),
    ]


def test_packing_resumes_and_is_not_repeated(download, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "CHUNK_ROWS", 8)
    monkeypatch.setattr(packing, "SAVE_SECONDS", 0)
    folder, read, seen = download / "SatelitePatches/PA-train", formats.read, []

    def reading(paths):
        seen.append(paths)
        if len(seen) == 150:
            raise KeyboardInterrupt
        return read(paths)

    monkeypatch.setattr(formats, "read", reading)
    with pytest.raises(KeyboardInterrupt):
        prepare(images=folder, threads=1, output=tmp_path / "broken")
    for _ in range(2):
        resumed = Store.open(prepare(images=folder, output=tmp_path / "broken")).sources[0]
    assert len(seen) < 260
    unbroken = Store.open(prepare(images=folder, output=tmp_path / "unbroken")).sources[0]
    assert np.array_equal(resumed.values, unbroken.values) and resumed.digest == unbroken.digest


def test_the_2024_jpeg_layout(tmp_path):
    (tmp_path / "GLC24_PA_metadata_train.csv").write_text("lon,lat,year,speciesId,surveyId\n8,47,2020,5.0,212\n")
    for kind, mode, colour in (("RGB", "RGB", (10, 120, 240)), ("NIR", "L", 77)):
        (folder := tmp_path / f"PA_Train_SatellitePatches_{kind}/pa_train_patches_{kind.lower()}/12/2").mkdir(
            parents=True
        )
        Image.new(mode, (128, 128), colour).save(folder / "212.jpeg")
    image = (
        features_of(prepare(glc=tmp_path, output=tmp_path / "store"), {"pa": None})[0]
        .arrays["image"]
        .take(np.array([0]))
    )
    assert image.shape == (1, 4, 128, 128) and image[0, :, 5, 5].tolist() == pytest.approx([10, 120, 240, 77], abs=2)


def test_bands_saved_as_pages_are_all_read(tmp_path):
    bands = np.arange(6 * 8 * 8, dtype=np.uint16).reshape(6, 8, 8)
    first, *rest = map(Image.fromarray, bands)
    first.save(tmp_path / "1.tif", save_all=True, append_images=rest)
    assert np.array_equal(Store.open(prepare(images=tmp_path, output=tmp_path / "store")).sources[0].values[0], bands)


@pytest.mark.parametrize("shape", [(4, 8, 8), (13, 8, 8), (3, 6, 9)])
@pytest.mark.parametrize("bands_at", [1, 3])
def test_patches_may_have_their_bands_first_or_last(tmp_path, shape, bands_at):
    patches = np.random.default_rng(0).random((2, *shape), np.float32)
    np.savez(tmp_path / "p.npz", survey_id=[1, 2], values=np.moveaxis(patches, 1, bands_at))
    store = prepare(images=tmp_path / "p.npz", output=tmp_path / "store")
    assert np.array_equal(Store.open(store).sources[0].values, patches)


def test_two_editions_in_one_folder_are_refused(tmp_path):
    for edition in (24, 25):
        (tmp_path / f"GLC{edition}_PA_metadata_train.csv").write_text("lon,lat,speciesId,surveyId\n8,47,5,212\n")
    with pytest.raises(InputError, match=r"mixes editions.*GLC24.*GLC25"):
        prepare(glc=tmp_path, output=tmp_path / "store")


def test_geolabels_samples_go_in_as_they_are(download, world, tmp_path):
    raster, sites = next(download.glob("**/PA-train/**/1.tiff")), geolabel.Surveys(world.pa.table[:2])
    geolabel.sample(sites, raster, output=tmp_path / "values.parquet")
    patches = geolabel.sample(sites, raster, patch_px=8, output=tmp_path / "patches.npz").patches
    store = prepare(features=tmp_path / "values.parquet", images=tmp_path / "patches.npz", output=tmp_path / "store")
    features, _ = features_of(store, {"pa": sites})
    assert features.arrays["image"].present.tolist() == [True, False] and np.isnan(features.table[1, :4]).all()
    assert (
        features.table[0, :4].tolist()
        == patches[0, :, 4, 4].tolist()
        == features.arrays["image"].take(np.array([0]))[0, :, 4, 4].tolist()
    )


def test_feature_tables_as_spreadsheets_save_them(world, tmp_path):
    (tmp_path / "f.csv").write_bytes(
        "Title\nPlot ID;pH;Höhe;soil;class\n1;6,5;NA;clay;3,0\n2;7;1 200;Löss;4\n".encode("cp1252")
    )
    features, _ = features_of(
        prepare(features=tmp_path / "f.csv", categorical="class", output=tmp_path / "s"),
        {"pa": geolabel.Surveys(world.pa.table[:2])},
    )
    assert features.schema.categories == {"soil": ["Löss", "clay"], "class": ["3", "4"]}
    np.testing.assert_array_equal(features.table[:, :4], [[6.5, np.nan, 1, 0], [7, 1200, 0, 1]])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("surveyId,a\n1,2\n1,3\n", {}, "survey 1 appears twice"),
        ("surveyId,a\n1,2\n2,3\n3,x3\n", {}, "'x3' in column 'a'"),
        ("a,b\n1,2\n", {}, "no survey id"),
        ("surveyId,a\n1,2\n", {"categorical": "b"}, "categorical column 'b'"),
        ("surveyId,a\n1,2\n", {"cube": "c=missing.npz"}, "missing.npz"),
    ],
)
def test_bad_sources_leave_nothing(tmp_path, text, options, message):
    (tmp_path / "f.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        prepare(features=tmp_path / "f.csv", output=tmp_path / "store", **options)
    assert not (tmp_path / "store").exists()


def test_a_full_disk_and_a_strangers_folder_are_refused(world, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match="not a store"):
        prepare(features=world.features, output=tmp_path)
    usage = shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(InputError, match="are free"):
        prepare(features=world.features, output=tmp_path / "store")


def test_no_survey_gets_anothers_features(world, table_store, tmp_path):
    reused = world.po.table.with_columns(pl.col("survey_id") - 200)
    located = prepare(
        features=world.pa.table.select("survey_id", "lon", pl.col("lat") + 1, a=1.5), output=tmp_path / "located"
    )
    for message, options in {
        "one place in set po and another in set pa": {"store": table_store, "pa": world.pa, "po": reused},
        "survey 1 at another place": {"store": located, "pa": world.pa},
        "none of the ids of set pa": {"store": table_store, "pa": world.pa.table.with_columns(-pl.col("survey_id"))},
    }.items():
        with pytest.raises(InputError, match=message):
            train(**options, preset="tiny", output=tmp_path / "model")
        assert not (tmp_path / "model").exists()
