"""Several files in a folder of the user's choice. They appear together, and replace only their own earlier selves."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from geolabel.support.errors import InputError, listing, naming
from geolabel.support.files import check_writable, whole


@contextmanager
def output_folder(folder: Path, kind: str, names: Iterable[str], inputs: Iterable[Path]) -> Iterator[Path]:
    """Yield a scratch folder in which to write some of `names`. A hidden file lists what was written."""
    mark, names = folder / f".{kind}", list(names)
    if folder.is_file():
        raise InputError(f"{folder}: it is a file, but the output is a folder")
    check_writable(folder)
    with naming(mark, ValueError):
        earlier = (
            [name for name in json.loads(mark.read_bytes()) if ".." not in Path(name).parts] if mark.exists() else []
        )
    if foreign := [name for name in names if (folder / name).exists() and name not in earlier]:
        raise InputError(f"{folder}: it holds {listing(foreign)}, which this command did not write; choose another")
    replaced = {(folder / name).resolve() for name in [*names, *earlier]}
    if used := [path for path in inputs if path.resolve() in replaced]:
        raise InputError(f"{folder}: the output would overwrite the input {used[0]}")

    new = not folder.exists()
    try:
        with whole(mark) as scratch_mark:
            scratch = scratch_mark.with_name("files")
            scratch.mkdir()
            yield scratch
            written = [name for name in names if (scratch / name).exists()]
            scratch_mark.write_text(json.dumps(written), encoding="utf-8")
            _move_in(scratch, folder, written, earlier)
    finally:
        if new:
            with suppress(OSError):
                folder.rmdir()  # which succeeds only if nothing was written


def _move_in(scratch: Path, folder: Path, written: list[str], earlier: list[str]) -> None:
    for name in earlier:
        if not Path(name).is_absolute():
            (folder / name).unlink(missing_ok=True)
            (folder / f"{name}.aux.xml").unlink(missing_ok=True)  # a GIS's statistics of the old raster
    for name in written:
        (folder / name).parent.mkdir(exist_ok=True)
        (scratch / name).replace(folder / name)
