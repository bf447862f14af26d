"""What the name of a column says about its meaning."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from geolabel.support.errors import InputError
from geolabel.support.options import ReadOptions

Roles = dict[str, str]
"""The column that plays each role: a key of `ALIASES`."""

# Aliases are in order of preference, and are compared with `key(name)`.
SCIENTIFIC = ["scientificname", "acceptedscientificname", "sciname", "latinname", "taxonname", "verbatimscientificname"]
_ALIASES = {
    "lon": "lon decimallongitude longitude lng long londd longdd longitudedd lonwgs84 longitudewgs84 "
    "longitudedeg londeg x easting xcoord coordx pointx utmx",
    "lat": "lat decimallatitude latitude latdd latitudedd latwgs84 latitudewgs84 latitudedeg latdeg "
    "y northing ycoord coordy pointy utmy",
    "id": "surveyid samplingeventidentifier plotobservationid releveid relevenr relevenumber releve relevé "
    "plotid plot plotno plotnumber plotname plotcode sampleid quadratid quadrat survey",
    "group": "groupidentifier",
    "species": f"species speciesname {' '.join(SCIENTIFIC)} taxon speciesid specieskey taxonid taxonkey "
    "speciescode spid spcode sp specieslist speciesids predictions commonname speciesnr",
    "year": "year surveyyear",
    "month": "month",
    "day": "day",
    "date": "eventdate observedon observationdate date surveydate dateobserved datetime timeobservedat dateofrecording",
    "uncertainty": "uncertaintym coordinateuncertaintyinmeters geouncertaintyinm positionalaccuracy "
    "publicpositionalaccuracy coordinateuncertainty locationuncertainty uncertainty accuracy",
    "travelled": "effortdistancekm",
    "fold": "fold folds foldid cvfold kfold",
    "rank": "taxonrank rank",
    "presence": "occurrencestatus presence present presenceabsence occurrence pa occ",
    "count": "individualcount observationcount count abundance cover organismquantity relativecover percentcover",
    "genus": "genus",
}
ALIASES = {role: names.split() for role, names in _ALIASES.items()}
TAXON_ROLES = ("species", "rank", "presence", "count", "genus")
"""These describe one species' row. In a wide table, their names may be those of species."""
# In a table of plots these name surveys. In an export of records they name a record or a whole locality.
PLOT_IDS = ["siteid", "site", "sitename", "sitecode", "stationid", "station", "eventid", "id"]
_RECORD_EXPORT = re.compile(
    "gbifid|occurrenceid|basisofrecord|observedon|userlogin|qualitygrade|catalognumber|recordedby|coordinatesobscured"
)
_HEADER_WORDS = {alias: role for role, names in ALIASES.items() for alias in names} | dict.fromkeys(PLOT_IDS, "site")

# A coordinate's name is an axis, amid words for the system, the unit or what was located: x_wgs84, GPS lat (°N).
_QUALIFIER = r"(?:wgs|utm|epsg|etrs|nad|gps|dd|dec|decimal|deg|degrees?|coord|coords|coordinate|plot|site|centroid)\d*"
_AXES = {
    "lon": re.compile(rf"(?:{_QUALIFIER})*(?:(?:lon|long|longitude|lng|easting)[ew]?|x)(?:{_QUALIFIER})*m?"),
    "lat": re.compile(rf"(?:{_QUALIFIER})*(?:(?:lat|latitude|northing)[ns]?|y)(?:{_QUALIFIER})*m?"),
}
ROW_NUMBER = re.compile(r"|unnamed\d*|index|indexlevel\d|fid|objectid|gbifid|occurrenceid")
_METADATA = re.compile(
    ROW_NUMBER.pattern + r"|n|no|nr|z|(elev|elevation|alt|altitude|depth|height)(m|masl)?"
    r"|(plot)?(area|size)(in)?(m2|ha)?|(slope|aspect|inclination|exposure)(deg|degrees)?|(soil)?ph|soil.*|bio\d+"
    r"|(mean|annual)?(temp|temperature|precip|precipitation|rain|rainfall)(c|mm)?|moisture|light|effort.*"
    r"|(species)?richness|nspecies|total.*|cover.*|.+cover|dayofyear|doy|time|week|season|duration.*"
    r"|region|country|county|state|locality|location|habitat|landuse|observer|recorder|author|publisher"
    r"|notes?|remarks?|comments?|group|block|transect|treatment|replicate|rep|visit|zone|geometry"
    r"|weights?|share|partition|split|train|test|row|nmerged|nearestid|bufferof|dissimilarity|applicable"
)
_SITE_WORDS = """
    above acidic agriculture air altitude annual arable area aridity aspect available average basal bedrock biomass
    built bulk burned burnt calcareous calcium canopy carbon class clay climate coast coastal coldest conductivity cover
    crop cropland curvature days degree density depth dist distance disturbance disturbed driest dry east elevation
    evapotranspiration evi facing fenced fertilised fertilized fire flag flat flooded footprint forest frost geology
    granite grassland grazed grazing ground growing habitat has height human humidity in index inside intensity
    irrigated irrigation is km lai lake land landcover lc leaf lights limestone litter logged logging magnesium managed
    management max maximum meadow mean median min minimum moisture month mowing mown ndvi near nitrate nitrogen north of
    open organic park pasture peat phosphorus plantation plot population potassium precip precipitation protected
    quarter radiation radius railway railways rainfall range reserve riparian river road roads rocky roughness salinity
    sand sandy seasonality shade shaded shrub silt site slope snow sodium soil solar south stand status stream summer
    surface temp temperature to topographic total tpi tree twi type types urban use vegetation village warmest water
    west wet wetland wetness wettest wind winter woodland
"""
SITE_WORDS = frozenset(_SITE_WORDS.split())
"""Words that describe a place. None is a genus or an epithet."""


@lru_cache(maxsize=1 << 17)
def key(name: str) -> str:
    """A column name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def names_degrees(name: str) -> bool:
    """Whether a coordinate column is named like longitude or latitude, and not like x or northing."""
    return key(name).startswith(("l", "decimal")) or any(word in key(name) for word in ("lon", "lat", "wgs84"))


@lru_cache(maxsize=1 << 17)
def describes_site(name: str) -> bool:
    """Whether a column is named for something about the place or the visit, and so is no species.

    >>> describes_site("Mean temperature"), describes_site("distToRoad_km"), describes_site("Water vole")
    (True, True, False)
    """
    bare = key(name)
    if _METADATA.fullmatch(bare) or _HEADER_WORDS.get(bare) in ("lon", "lat", "id", "site", "date"):
        return True
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", re.sub(r"[(\[].*", "", name))
    return bool(words) and SITE_WORDS.issuperset(word.lower() for word in words)


def is_record_export(names: Iterable[str]) -> bool:
    """Whether these are the columns of GBIF, iNaturalist or the like."""
    return any(_RECORD_EXPORT.fullmatch(key(name)) for name in names)


def overrides(options: ReadOptions) -> Roles:
    """The columns that the user named."""
    named = {role: options.get(f"{role}_column") for role in ("lon", "lat", "species", "id", "presence")}
    return {role: str(name) for role, name in named.items() if name}


def header_score(cells: Sequence[str], options: ReadOptions) -> int:
    """How many roles a row's cells would fill as a header."""
    named = overrides(options).values()
    keys = {key(cell) for cell in set(cells) if not cell[-1:].isdigit() or not cell[:1].isdigit() or cell in named}
    roles = {_HEADER_WORDS[name] for name in keys if name in _HEADER_WORDS}
    roles |= {role for role, pattern in _AXES.items() if any(map(pattern.fullmatch, keys))}
    return len(roles) + sum(key(name) in keys for name in named)


def named_roles(names: Sequence[str], options: ReadOptions) -> Roles:
    """The roles that columns have by name. A column that the user named is used where this table has it."""
    by_key = {key(name): name for name in reversed(names)}
    aliases = dict(ALIASES)
    if not is_record_export(by_key):
        aliases["id"] = ALIASES["id"] + PLOT_IDS
    if "samplingeventidentifier" in by_key:
        aliases["rank"] = ["category"]  # eBird's word
    roles = {}
    for role, known in aliases.items():
        if found := [by_key[alias] for alias in known if alias in by_key]:
            roles[role] = found[0]
    for role, pattern in _AXES.items():
        found = [name for bare, name in by_key.items() if pattern.fullmatch(bare)]
        found = [name for name in found if names_degrees(name)] or found
        if role not in roles and len(found) == 1:
            roles[role] = found[0]
    for role, name in overrides(options).items():
        if name in names or key(name) in by_key:
            roles[role] = name if name in names else by_key[key(name)]
        elif name == "none":
            roles.pop(role, None)
    if key(roles.get("id", "")) != "samplingeventidentifier" or options.get("id_column") in names:
        roles.pop("group", None)
    return roles


def has_place(roles: Roles) -> bool:
    """Whether both coordinates have a column."""
    return "lon" in roles and "lat" in roles


def refuse_twins(names: Sequence[str], used: Iterable[str]) -> None:
    """Refuse a name in use that two columns have."""
    counts = Counter(names)
    for name in used:
        if counts[name] > 1:
            raise InputError(f"two columns are named {name!r}; rename or remove one")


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
