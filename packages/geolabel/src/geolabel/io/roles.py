"""Which column of a table plays which role, going by its values as well as its name."""

import re

from geolabel.io import columns, names, quality, values
from geolabel.io.columns import Roles, key
from geolabel.io.tables import RawTable
from geolabel.support.errors import InputError, listing
from geolabel.support.options import ReadOptions

ABSENT = ["absent", "absence", "a", "no", "n", "false", "not detected", "notdetected"]
_PRESENT = ["present", "presence", "p", "yes", "y", "true", "detected"]
_ZERO_OR_ONE = re.compile(r"[01](?:[.,]0+)?")
_PLACE_OR_COMMUNITY = re.compile(r"\S+ [A-Z][a-z]|\S+(?:etum|etalia|etea)\b")
_MAY_BE_PRESENCE = re.compile(
    r"(?:p|pr|pres|presence|present)(?:or)?(?:b|bg|background|ab|abs|absence|absent)|pres|ispresent"
    r"|(?:species|sp|occ)(?:presence|present|status|observed)|detected|detection|observed|occurs|occupied|occurence"
)


def find_roles(table: RawTable, options: ReadOptions) -> Roles:
    """The column for each role that the table has. A table whose species are columns has no role "species"."""
    roles = columns.named_roles(table.names, options)
    named = columns.overrides(options)
    if "presence" not in roles and "presence" not in named:
        maybe = [name for name in table.names if _MAY_BE_PRESENCE.fullmatch(key(name)) or key(name) == "status"]
        if found := [name for name in maybe if _tells_presence(name, table.top[name])]:
            roles["presence"] = found[0]
    if "species" not in named and key(roles.get("species", "")) == "sp" and _has_fractions(table.top[roles["species"]]):
        del roles["species"]  # a measurement, such as surface pressure
    if columns.match_columns(table.names, options.get("species_columns") or ""):
        roles.pop("species", None)
    elif "species" not in roles and "species" not in named and (species := _column_of_names(table, roles)):
        roles["species"] = species
    return roles


def unknown_columns(table: RawTable, roles: Roles) -> list[str]:
    """The columns that have no role in placing a row, and whose names say nothing."""
    known = {name for role, name in roles.items() if "species" in roles or role not in columns.TAXON_ROLES}
    known |= {*quality.columns_of(table.names).values(), *table.plot_columns}
    return [name for name in table.names if name not in known and not columns.describes_site(name)]


def is_binary(cells: set[str]) -> bool:
    """Whether distinct cells are all 0 or 1, or words for those."""
    words = {cell.lower() for cell in cells} - set(values.MISSING)
    return bool(words) and all(_ZERO_OR_ONE.fullmatch(word) or word in ABSENT or word in _PRESENT for word in words)


def _tells_presence(name: str, cells: set[str]) -> bool:
    if key(name) == "status":  # its 0 and 1 could mean anything
        return bool(cells) and all(cell.lower().startswith(("absen", "presen")) for cell in cells)
    return is_binary(cells)


def _has_fractions(cells: set[str]) -> bool:
    return any(re.fullmatch(r"-?\d+[.,]\d*[1-9]\d*", cell) for cell in cells)


def _holds_species(cells: set[str]) -> bool:
    """Whether cells look like scientific names, and not like places (Monte Rosa) or plant communities."""
    if not names.look_scientific(cells):
        return False
    return 2 * sum(bool(_PLACE_OR_COMMUNITY.match(cell)) for cell in cells) < len(cells)


def _column_of_names(table: RawTable, roles: Roles) -> str | None:
    """A column that holds scientific names, unless the species are columns and it is, say, the dominant tree."""
    unknown = unknown_columns(table, roles)
    found = [name for name in unknown if _holds_species(table.top[name])]
    if not found or table.provenance:
        return None
    with_zeros = [name for name in unknown if "0" in table.top[name]]
    if len(with_zeros) >= 3 or any(names.is_latin_binomial(name) for name in unknown if name not in found):
        return None
    if len(found) > 1:
        raise InputError(f"columns {listing(found)} hold scientific names: pass --species-column with one, or 'none'")
    return found[0]
