"""`prepare`: from users' files to a store."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Unpack

from geolabel.support.errors import InputError
from geolabel.support.options import FilePath, ReadOptions, Source
from geolabel.support.parallel import thread_limit

from tighnari_model.data.store import IMAGE, SETS
from tighnari_model.folders import claim
from tighnari_model.ingest import arrays
from tighnari_model.ingest.agreement import check_categorical
from tighnari_model.ingest.arguments import SET, as_list, labelled
from tighnari_model.ingest.glc import PATCH_CRS, Download
from tighnari_model.ingest.pending import Pending, feature_tables
from tighnari_model.ingest.pictures import pictures
from tighnari_model.ingest.writing import write_store


def prepare(
    *,
    glc: FilePath | None = None,
    po: Source | None = None,
    features: Any = None,
    categorical: str | Iterable[str] | None = None,
    cube: Any = None,
    images: Any = None,
    threads: int | None = None,
    output: FilePath = "store",
    **options: Unpack[ReadOptions],
) -> Path:
    """Pack features into a store of memory-mapped arrays, and return its folder.

    `features`, `cube` and `images` each take one item, a list of them, or a mapping from what would stand
    before "=" to the file. A source serves every set unless it names one: pa, po, background or sites. The
    same call resumes an interrupted store, and repacks only the sources that have changed or are damaged.

    Args:
        glc: A GeoLifeCLEF download.
        po: With `glc`, the PO surveys to pack: `geolabel aggregate`'s output.
        features: Tables by survey id, as "[SET=]FILE" or frames. Text columns are categorical.
        categorical: Columns of numbers that are class codes.
        cube: Time series, as "[SET:]NAME=FILE.npz".
        images: "[SET=]FOLDER" of pictures named for their surveys, or the patches from `geolabel sample`.
        threads: By default, every core.
        output: The store's folder.
    """
    with thread_limit(threads):
        sources = feature_tables(features, categorical, options)
        check_categorical(as_list(categorical), [name for source in sources for name in source.index.columns])
        sources += [_cube(label, Path(path)) for label, path in labelled(cube, rf"(?:(?:{SET}):)?[\w-]+")]
        sources += [_images(set_name, Path(path)) for set_name, path in labelled(images)]
        sets, patch_crs = {}, ""
        if glc is not None:
            download = Download.find(Path(glc))
            download.describe()
            sets, patch_crs = download.surveys(po), PATCH_CRS
            sources += download.sources(sets)
        elif po is not None:
            raise InputError("--po goes with --glc; for your own data, pass it to train")
        if not sources:
            raise InputError("give something to pack: --glc, --features, --cube or --images")
        with claim(Path(output), "store", keep="sources"):
            write_store(Path(output), sources, sets, patch_crs)
    return Path(output)


def _cube(label: str | None, path: Path) -> Pending:
    set_name, _, name = (label or path.stem).rpartition(":")
    if name in (IMAGE, *SETS):
        raise InputError(f"{name!r} cannot name a cube; write [SET:]NAME=FILE.npz, as in po:landsat=cubes.npz")
    return arrays.cubes(path, name, set_name or None)


def _images(set_name: str | None, path: Path) -> Pending:
    return arrays.patches(path, set_name) if path.suffix.lower() == ".npz" else pictures(path, set_name)
