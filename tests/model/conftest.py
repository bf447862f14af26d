import geolabel
import pytest
import tighnari_model
import virtual
from tighnari_model.ingest.imitation import write_download


@pytest.fixture(scope="session")
def world():
    return geolabel.simulate(species=40, pa_surveys=200, po_records=300, test_sites=40)


@pytest.fixture(scope="session")
def download(world, tmp_path_factory):
    """The simulated world in the GeoLifeCLEF layout. Tests must not change it."""
    write_download(world, folder := tmp_path_factory.mktemp("glc"))
    return folder


@pytest.fixture(scope="session")
def store(download, tmp_path_factory):
    po = geolabel.aggregate(download / "GLC25_P0_metadata_train.csv")
    return tighnari_model.prepare(glc=download, po=po, output=tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="session")
def table_store(world, tmp_path_factory):
    return tighnari_model.prepare(features=world.features, output=tmp_path_factory.mktemp("table-store"))


@pytest.fixture(scope="session")
def climate(tmp_path_factory):
    return virtual.write_layers(tmp_path_factory.mktemp("climate"), **virtual.LAYERS)


@pytest.fixture(scope="session")
def plots(climate):
    return virtual.plots_on(climate, 700)


@pytest.fixture(scope="session")
def model(climate, plots, tmp_path_factory):
    """A model of the virtual species. Tests must not change it. Its path looks like a pattern."""
    return tighnari_model.train(
        pa=plots.drop(virtual.LAYERS),
        rasters=climate,
        categorical="soil",
        config=virtual.QUICK,
        output=tmp_path_factory.mktemp("virtual") / "model [1]",
    )
