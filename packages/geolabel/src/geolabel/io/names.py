"""Scientific names: knowing them by their look, and spelling each species one way."""

import re
import unicodedata
from collections.abc import Collection

from geolabel.io.columns import SITE_WORDS

_NOT_EPITHETS = {"sp", "spp", "spec", "species", "indet", "sect", "subg", "subgen", "de", "van", "von", "ex", "et"}
_LATIN_ENDING = re.compile(r"(?:[ai]|ae|[aeiouy]s|um|[ae]ns|eps|ops|[aeiy]x|[io]or|color|ale|are|ense|stre|ile|on)$")
_TWO_WORDS = re.compile(
    r"(?:[×x] ?)?([^\W\d_]{3,})[ ._]+(?:[×x] |×|cf\.? )?([^\W\d_][^\W\d_-]{2,}(?:-[^\W\d_]+)?)(?!\d)"
)
_GENUS_OR_ABOVE = re.compile(r"[A-Z][a-z]{2,}(?:[ _](?:spp?|spec|species|indet)\.?| [A-Z(][^\d]*\.\)?)?")


def species_name(name: str) -> str | None:
    """The species in a scientific name, or None when it names a genus or above.

    >>> species_name("Carex flacca subsp. erythrostachys (Hoppe) Holub"), species_name("Carex sp.")
    ('Carex flacca', None)
    >>> species_name("Mentha x piperita L."), species_name("Salix alba L. × S. fragilis L.")
    ('Mentha × piperita', 'Salix alba × S. fragilis')
    """
    if " " not in name:
        name = name.replace(".", " ")  # as R rewrites a column's name
    spaced = re.sub(r"(?<=\s)[xX](?=\s)|^x(?=\s)|×", " × ", name.replace("_", " "))
    words = [word for word in re.sub(r"\([^)]*\)", " ", spaced).split() if word not in ("cf.", "cf", "aff.")]
    kept = [words.pop(0)] if words[:1] == ["×"] else []
    if len(words) > 1 and words[1] == "×":
        words[:2] = [f"{words[0]} ×"]
    if len(words) < 2 or not _is_epithet(words[1]):
        return None
    kept += [words[0].capitalize(), words[1]]
    if "×" in words[2:]:  # a formula: the second parent follows
        parent = words[words.index("×", 2) + 1 :]
        kept += ["×", *parent[: 1 if parent and _is_epithet(parent[0]) else 2]]
    return " ".join(kept)


def _is_epithet(word: str) -> bool:
    return len(word) > 1 and word.islower() and word.replace("-", "").isalpha() and word not in _NOT_EPITHETS


def ends_like_latin(word: str) -> bool:
    """Whether a word ends as most genera and epithets do."""
    return bool(_LATIN_ENDING.search(word))


def is_latin_binomial(name: str) -> bool:
    """Whether a name starts like a genus and an epithet, in any case.

    >>> [is_latin_binomial(name) for name in ("carex alba Scop.", "Poa_annua", "Great tit", "Basal area")]
    [True, True, False, False]
    """
    words = _TWO_WORDS.match(unicodedata.normalize("NFC", name).lower())
    if words is None or not SITE_WORDS.isdisjoint(words.groups()):
        return False
    return words[2] not in _NOT_EPITHETS and ends_like_latin(words[2])


def look_scientific(names: Collection[str]) -> bool:
    """Whether distinct names are mostly scientific ones, and not codes or common names."""
    phrases = [name for name in names if _TWO_WORDS.match(name)]
    latin = sum(map(is_latin_binomial, phrases))
    return latin > 0 and latin >= 0.6 * len(phrases) and latin >= 0.25 * len(names)


def species_names(names: Collection[str]) -> dict[str, str | None]:
    """The species for each of a column's distinct scientific names, or None for a genus or above."""
    # Capitals mark authors, unless the whole column is in Title Case or UPPER CASE.
    cased = any(word[:3].islower() for name in names for word in re.findall(r"[\s_.]([^\W\d_]{3})", name))
    found = {name: species_name(name if cased else name.lower()) for name in names}
    known = set(found.values())
    for name in names:
        if found[name] is None and (lowered := species_name(name.lower())) in known:
            found[name] = lowered
    return found


def respell(names: Collection[str]) -> dict[str, str | None]:
    """Like `species_names`, for a column that may hold anything. Only the names that change are given.

    Codes, common names and numbered morphospecies stay as written.

    >>> respell(["Carex alba Scop.", "Carex alba", "Carex sp.", "Carex sp. 2", "UNK1"])
    {'Carex alba Scop.': 'Carex alba', 'Carex sp.': None}
    """
    if all(map(_is_plain, names)) or not look_scientific(names):
        return {}
    changes: dict[str, str | None] = {}
    for name, species in species_names(names).items():
        if species is None:
            if _GENUS_OR_ABOVE.fullmatch(name):
                changes[name] = species
        elif species != name and (is_latin_binomial(name) or not _goes_on_in_words(name)):
            changes[name] = species
    return changes


def _is_plain(name: str) -> bool:
    """Whether a name is a genus and an epithet and nothing else, as all are in a clean export."""
    genus, _, epithet = name.partition(" ")
    return genus.isalpha() and genus.istitle() and _is_epithet(epithet)


def _goes_on_in_words(name: str) -> bool:
    """Whether a plain third word follows, as in a common name, and not an author or a rank."""
    return bool(re.match(r"\S+ \S+ [a-z]{3,}(?: |$)", name))
