"""Matching an array's named bands to a model's."""

import re

from geolabel.support.errors import InputError, listing


def band_order(name: str, wanted: list[str] | None, given: list[str] | None) -> list[int] | None:
    """Where each of the `wanted` bands stands among the `given`. None if they are in order, or have no names.

    `geolabel sample` puts a file's stem in each name, so words that only one side uses do not count.
    """
    if wanted is None or given is None or wanted == given or len(wanted) == 1:
        return None
    words = [[re.findall(r"[^\W_]+", band.casefold()) for band in side] for side in (wanted, given)]
    shared = {word for band in words[0] for word in band} & {word for band in words[1] for word in band}
    everywhere = {word for word in shared if all(word in band for side in words for band in side)}
    theirs, own = ([[word for word in band if word in shared - everywhere] for band in side] for side in words)
    if not all(key and own.count(key) == theirs.count(key) == 1 for key in theirs):
        raise InputError(
            f"{name} has the bands {listing(given)}, but the model's are {listing(wanted)}: sample the same bands, "
            "or rename them in the .npz file's `bands`"
        )
    order = [own.index(key) for key in theirs]
    return None if order == sorted(order) else order
