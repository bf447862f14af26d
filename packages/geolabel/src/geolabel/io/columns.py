"""Which column of a user's table means what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import polars as pl

from geolabel.support.errors import InputError
from geolabel.support.options import ReadOptions

# Aliases are in order of preference, and are compared with `key(name)`.
SCIENTIFIC = ["scientificname", "acceptedscientificname", "sciname", "latinname", "taxonname", "verbatimscientificname"]
ALIASES = {
    role: names.split()
    for role, names in {
        "lon": "lon decimallongitude longitude lng long londd longdd longitudedd lonwgs84 longitudewgs84 "
        "longitudedeg londeg x easting xcoord coordx pointx utmx",
        "lat": "lat decimallatitude latitude latdd latitudedd latwgs84 latitudewgs84 latitudedeg latdeg "
        "y northing ycoord coordy pointy utmy",
        "id": "surveyid samplingeventidentifier plotobservationid releveid relevenr relevenumber releve "
        "plotid plot plotno plotnumber plotname plotcode sampleid quadratid quadrat survey",
        "species": f"species speciesname {' '.join(SCIENTIFIC)} taxon speciesid specieskey taxonid taxonkey "
        "speciescode spid spcode sp specieslist speciesids predictions commonname",
        "year": "year surveyyear",
        "month": "month",
        "day": "day",
        "date": "eventdate observedon observationdate date surveydate dateobserved datetime timeobservedat",
        "uncertainty": "uncertaintym coordinateuncertaintyinmeters geouncertaintyinm positionalaccuracy "
        "coordinateuncertainty locationuncertainty uncertainty accuracy",
        "rank": "taxonrank rank",
        "status": "occurrencestatus presence present presenceabsence occurrence pa occ",
        "count": "individualcount observationcount count abundance cover organismquantity",
        "obscured": "coordinatesobscured",
        "genus": "genus",
    }.items()
}
# In a table of plots these name surveys. In an export of records they name a record or a whole locality.
PLOT_IDS = ["siteid", "site", "sitename", "sitecode", "stationid", "station", "eventid", "id"]
RECORD_EXPORT = {
    "gbifid",
    "occurrenceid",
    "basisofrecord",
    "observedon",
    "userlogin",
    "qualitygrade",
    "catalognumber",
    "recordedby",
    "coordinatesobscured",
}
DERIVED: dict[str, pl.DataType] = {
    "n_merged": pl.Int64(),
    "nearest_id": pl.String(),
    "distance_km": pl.Float64(),
    "partition": pl.String(),
    "share": pl.List(pl.Float64),
    "weight": pl.List(pl.Float64),
    "fold": pl.Int64(),
    "buffer_of": pl.List(pl.Int64),
}
_METADATA = re.compile(
    r"|unnamed\d*|index|indexlevel\d|fid|objectid|n|no|nr|z|(elev|elevation|alt|altitude|depth|height)(m|masl)?"
    r"|(plot)?(area|size)(in)?(m2|ha)?|(slope|aspect|inclination|exposure)(deg|degrees)?|(soil)?ph|soil.*|bio\d+"
    r"|(mean|annual)?(temp|temperature|precip|precipitation|rain|rainfall)(c|mm)?|moisture|light|effort.*"
    r"|(species)?richness|nspecies|total.*|cover.*|.+cover|dayofyear|doy|time|week|season|duration.*"
    r"|region|country|county|state|locality|location|habitat|landuse|observer|recorder|author|publisher"
    r"|notes?|remarks?|comments?|group|block|transect|treatment|replicate|rep|visit|zone|grazed|grazing|burnt"
    r"|burned|geometry|gbifid|occurrenceid"
)


def key(name: str) -> str:
    """A column name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def names_degrees(name: str) -> bool:
    """Whether a coordinate column is named like longitude or latitude, and not like x or northing."""
    return key(name).startswith(("l", "decimal"))


def overrides(options: ReadOptions) -> dict[str, str]:
    """The columns that the user named, by role."""
    named = {role: options.get(f"{role}_column") for role in ("lon", "lat", "species", "id")}
    return {role: str(name) for role, name in named.items() if name}


def header_score(cells: Sequence[str], options: ReadOptions) -> int:
    """How many roles a row's cells would fill as a header."""
    keys = {key(cell) for cell in cells} - {""}
    named = [[key(name)] for name in overrides(options).values()]
    return sum(not keys.isdisjoint(names) for names in [*ALIASES.values(), PLOT_IDS, *named])


@dataclass(frozen=True)
class Layout:
    """The column for each role, and the columns that may be the species of a wide table."""

    roles: dict[str, str]
    wide: list[str]
    metadata: list[str]
    derived: list[str]
    own: bool
    """Whether the columns are named as geolabel writes them."""

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys([*self.roles.values(), *self.wide, *self.derived]))


def find_layout(names: Sequence[str], options: ReadOptions) -> Layout:
    """Give the columns their roles. A column that the user named is used where this table has it."""
    by_key = {key(name): name for name in reversed(names)}
    aliases = dict(ALIASES)
    if RECORD_EXPORT.isdisjoint(by_key):
        aliases["id"] = ALIASES["id"] + PLOT_IDS
    if "samplingeventidentifier" in by_key:
        aliases["rank"] = ["category"]  # eBird's word
    roles = {}
    for role, known in aliases.items():
        if found := [by_key[alias] for alias in known if alias in by_key]:
            roles[role] = found[0]
    for role, name in overrides(options).items():
        if name in names or key(name) in by_key:
            roles[role] = name if name in names else by_key[key(name)]
        elif name == "none":
            roles.pop(role, None)
    own = roles.get("id") == "survey_id"
    derived = [name for name in names if own and name in DERIVED]
    wide = match_columns(names, options.get("species_columns") or "")
    metadata = []
    if wide or "species" not in roles:
        for role in ("species", "rank", "status", "count", "genus"):
            roles.pop(role, None)
        rest = [name for name in names if name not in [*roles.values(), *derived]]
        reserved = {alias for role in ("lon", "lat", "id", "date") for alias in ALIASES[role]} | {*PLOT_IDS}
        wide = [name for name in wide if name in rest] or [
            name for name in rest if key(name) not in reserved and not _METADATA.fullmatch(key(name))
        ]
        metadata = [name for name in rest if name not in wide]
    layout = Layout(roles, wide, metadata, derived, own)
    for name in layout.needed:
        if names.count(name) > 1:
            raise InputError(f"two columns are named {name!r}; rename or remove one")
    return layout


def match_columns(names: Sequence[str], patterns: str) -> list[str]:
    """The columns that `--species-columns` names, or none if this table lacks any of its parts."""
    chosen: list[str] = []
    for part in filter(None, map(str.strip, patterns.split(","))):
        first, _, last = part.partition(":")
        if part not in names and first in names and last in names:
            found = list(names[names.index(first) : names.index(last) + 1])
        else:
            found = [name for name in names if name == part or fnmatchcase(name, part)]
        if not found:
            return []
        chosen += found
    return list(dict.fromkeys(chosen))
