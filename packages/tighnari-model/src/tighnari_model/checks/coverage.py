"""Whether the surveys and their predictors meet: by id, by the columns' names, and at all."""

import logging

import pyarrow as pa
from geolabel.support.errors import InputError, listing

from tighnari_model.data.schema import Sets
from tighnari_model.data.store import Source, Store

log = logging.getLogger(__name__)


def _offers(source: Source) -> set[str]:
    return {name.casefold() for name in source.columns} if source.kind == "table" else {source.name}


def check_ids(store: Store, sets: Sets) -> None:
    """Refuse a source that was meant for these surveys, and has none of their ids.

    An unnamed source may be meant for other sites. It is not, if nothing else gives what it offers.
    """
    matches = {
        (source, name): bool((source.rows(surveys["survey_id"]) >= 0).any())
        for name, surveys in sets.items()
        for source in store.serving(name)
    }
    matched = {source for (source, _), found in matches.items() if found}
    lead = next(iter(sets))
    for source, name in matches:
        if source in matched:
            continue
        ids, theirs = sets[name]["survey_id"], source.index["survey_id"]
        givers = [other for (other, own), found in matches.items() if found and (own == name or source.kind == "array")]
        unreplaced = _offers(source) - {item for other in givers for item in _offers(other)}
        if source.set == name or (unreplaced and (name == lead or ids.type != theirs.type)):
            raise InputError(
                f"{source.name} has none of the ids of set {name}: it has {_examples(theirs)}, and the surveys "
                f"have {_examples(ids)}. Make them the same or, if it is for other sites, name its set: sites=FILE"
            )


def _examples(ids: pa.ChunkedArray) -> str:
    return listing(ids.drop_null()[:3].to_pylist())


def check_names(store: Store, sets: Sets) -> None:
    """Refuse PO or background columns that are probably the first set's under other names."""
    columns = {
        name: {
            column.casefold(): column
            for source in store.serving(name)
            if (source.rows(surveys["survey_id"]) >= 0).any()
            for column in source.columns
        }
        for name, surveys in sets.items()
    }
    lead, *others = sets
    for name in others:
        spare = [column for key, column in columns[name].items() if key not in columns[lead]]
        lacking = [column for key, column in columns[lead].items() if key not in columns[name]]
        # A background that lacked a column could be told from the records by that alone.
        if lacking and (spare or name == "background"):
            theirs = f", and {name} has {listing(spare)} instead" if spare else ""
            raise InputError(f"set {name} lacks the columns {listing(lacking)} of set {lead}{theirs}: name them alike")
        if spare:
            log.info(f"Left out, since set {lead} lacks them: {listing(spare)}")
        if lacking:
            log.info(f"Set {name} has no {listing(lacking)}, and learns from the rest.")
