"""From records and rasters to maps, for virtual species."""

import geolabel
import numpy as np
import polars as pl
import pytest
import tighnari_model
from geolabel import InputError
from tighnari_model import predict, prepare, train
from tighnari_model.mapping import windows
from virtual import LAT, LAYERS, LON, QUICK, SPECIES, WEST, bands, plots_on, write_layers

pytestmark = pytest.mark.xdist_group("virtual")
LAND, COLD = LON > WEST + 1, "Frigida montana"


def truth(species, **changes):
    return SPECIES[species]({name: values[LAND] for name, values in (LAYERS | changes).items()})


def test_maps_follow_the_truth_and_leave_the_sea_blank(model, climate, tmp_path):
    tighnari_model.map(model, rasters=climate, uncertainty=True, output=tmp_path)
    values, ranges, spread = (bands(tmp_path / f"{name}.tif") for name in ("probability", "range", "uncertainty"))
    for species, threshold in pl.read_csv(model / "species.csv", glob=False).select("species", "threshold").rows():
        assert np.isnan(values[species][~LAND]).all() and np.abs(values[species][LAND] - truth(species)).mean() < 0.1
        clear = LAND & (abs(values[species] - threshold) > 1e-3)
        assert (ranges[species] == (values[species] >= threshold))[clear].all()
        assert 0 < spread[species][LAND].mean() < 0.1
    np.testing.assert_allclose(bands(tmp_path / "richness.tif")["richness"], sum(values.values()), atol=1e-3)


def test_a_map_equals_predictions_whatever_its_windows_and_species(model, climate, tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "_MOST_CELLS", 700)
    tighnari_model.map(model, rasters=climate, species="frigida_montana", threads=2, output=tmp_path)
    cells = pl.DataFrame({"lon": LON[LAND], "lat": LAT[LAND]})
    expected = predict(model, rasters=climate, sites=cells, probabilities=True).probabilities[COLD]
    np.testing.assert_allclose(bands(tmp_path / "probability.tif")[COLD][LAND], expected, atol=5e-3)


def test_warming_shrinks_a_range_as_it_truly_does(model, climate, tmp_path):
    future = write_layers(tmp_path / "future", heat=LAYERS["heat"] + 2)
    tighnari_model.map(model, rasters=climate, future=future, output=tmp_path / "maps")
    now, later = (np.nansum(bands(tmp_path / "maps" / own / "probability.tif")[COLD]) for own in ("", "future"))
    assert later / now - 1 == pytest.approx(truth(COLD, heat=LAYERS["heat"] + 2).sum() / truth(COLD).sum() - 1, rel=0.2)
    change = pl.read_csv(tmp_path / "maps/change.csv").filter(species=COLD).row(0, named=True)
    km2 = (111.2 * 0.25) ** 2 * np.cos(np.radians(LAT))
    assert change["km2_now"] == pytest.approx(np.nansum(bands(tmp_path / "maps/range.tif")[COLD] * km2), rel=0.01)
    assert change["km2_future"] == pytest.approx(change["km2_now"] - change["km2_lost"] + change["km2_gained"])


def test_a_scenario_in_a_store_is_noticed_and_new_sites_are_not(model, climate, tmp_path):
    sites = plots_on(climate, 1500, seed=5).drop("species").with_columns(pl.col("survey_id") + 10_000)
    outlooks = []
    for name, table in {"now": sites, "later": sites.with_columns(pl.col("heat") + 2)}.items():
        found = predict(model, store=prepare(features=table, output=tmp_path / name), sites=table)
        outlooks.append(found.provenance["parameters"]["outlook"])
    assert outlooks == ["surveyed", "environment"]


def test_layers_are_matched_by_name_and_a_missing_one_is_named(model, climate, plots, tmp_path):
    renamed = write_layers(tmp_path, **{"heat_v2" if name == "heat" else name: own for name, own in LAYERS.items()})
    sites = plots.select("lon", "lat")[:20]
    with pytest.raises(InputError, match=r"heat=.*heat_v2\.tif"):
        predict(model, rasters=renamed, sites=sites)
    given = [renamed / "soil.tif", renamed / "slope.tif", renamed / "rain.tif", f"heat={renamed / 'heat_v2.tif'}"]
    assert predict(model, rasters=given, sites=sites).table.equals(predict(model, rasters=climate, sites=sites).table)


def test_one_species_records_are_contrasted_with_background(climate, tmp_path):
    records = plots_on(climate, 500).filter(pl.col("species").list.contains("Pluvia media"))
    at_sea = pl.DataFrame({"lon": [WEST + 0.5], "lat": [-30.0]})
    points = pl.concat([records.select("lon", "lat"), at_sea]).with_columns(species=pl.lit("Pluvia media"))
    model = train(po=points, rasters=climate, output=None)
    tighnari_model.map(model, rasters=climate, output=tmp_path)
    values, chance = bands(tmp_path / "probability.tif")["Pluvia media"][LAND], truth("Pluvia media")
    assert values[chance > 0.8].mean() > 0.5 > 10 * values[chance < 0.001].mean()
    assert "suitability" in (tmp_path / "index.html").read_text(encoding="utf-8")
    with pytest.raises(InputError, match=r"--rasters.*--background"):
        train(po=records.select("survey_id", "lon", "lat", species=1), features=records.drop("species"), output=None)


def test_coarse_rasters_keep_records_of_coarse_accuracy(climate):
    records = plots_on(climate, 60).select("lon", "lat", species=1, coordinateUncertaintyInMeters=5000)
    assert len(geolabel.convert(train(po=records, rasters=climate, output=None) / "po.parquet")) == 60


def test_the_sloth_lives_in_the_rainforest(data, tmp_path):
    model = train(po=data / "sloth/bradypus.csv", rasters=data / "sloth", categorical="biome", output=None)
    tighnari_model.map(model, rasters=data / "sloth", output=tmp_path)
    at = geolabel.Stack.open(tmp_path / "probability.tif").at
    forests, elsewhere = (
        at([-60, -73.2, -76.7, -83.8], [-3.1, -3.7, 5.7, 10.3]),
        at([-69, -99, -69.3, -62], [-46, 31, -24, -36]),
    )
    assert forests.min() > 10 * elsewhere.max() and np.isnan(at([-100], [-20]))


def test_predictions_keep_the_sites_own_columns_and_can_be_scored(model, climate, tmp_path):
    true = plots_on(climate, 200, seed=3).select("lon", "lat", "species")
    true.select("lon", "lat", name=pl.format("site {}", pl.int_range(200))).write_csv(tmp_path / "sites.csv")
    options = {"rasters": climate, "sites": tmp_path / "sites.csv", "output": tmp_path / "lists.gpkg"}
    predict(model, **options, probabilities=tmp_path / "values.csv")
    values = pl.read_csv(tmp_path / "values.csv")
    assert values.columns == ["survey_id", "lon", "lat", "name", "applicable", *sorted(SPECIES)]
    assert values["survey_id"].to_list() == list(range(1, 201)) and values["name"][7] == "site 7"
    predict(model, **options | {"output": tmp_path / "lists.csv"})
    scores = [geolabel.score(tmp_path / name, truth=true)["f1"] for name in ("lists.gpkg", "lists.csv")]
    assert scores[0] == scores[1] > 0.6 and geolabel.score(tmp_path / "values.csv", truth=true)["auc"] > 0.7


def test_a_mistyped_species_gets_the_nearest_names(model, climate, tmp_path):
    with pytest.raises(InputError, match="the nearest are Pluvia media"):
        tighnari_model.map(model, rasters=climate, species="Pluvia medea", output=tmp_path)


def test_the_estimator_is_cross_validated_on_blocks(plots):
    from sklearn.model_selection import cross_val_score

    X, y = plots.drop("survey_id", "species").to_pandas(), plots["species"].list.contains(COLD).to_numpy()
    settings = QUICK | {"near": {"epochs": 6, "models": 1}}
    classifier = tighnari_model.SpeciesClassifier(config=settings, categorical=["soil"])
    folds = geolabel.BlockKFold(2, block_km=300)
    assert cross_val_score(classifier, X, y, cv=folds, scoring="roc_auc", error_score="raise").min() > 0.9
    unplaced = classifier.set_params(categorical=()).fit(X[["heat", "rain"]].to_numpy(), y)
    assert unplaced.predict([[18, 900], [30, 900]]).tolist() == [True, False]


def test_a_changed_seed_is_not_blamed_on_the_background_that_it_draws(climate, plots, tmp_path):
    records = plots.select("lon", "lat").head(60)
    train(po=records, rasters=climate, output=tmp_path)
    with pytest.raises(InputError, match=r"a different seed\. Restore"):
        train(po=records, rasters=climate, seed=1, output=tmp_path)
    with pytest.raises(InputError, match="a different --rasters"):
        train(po=records, rasters=[climate / "heat.tif", climate / "rain.tif"], output=tmp_path)
