"""A list of species to search and sort, beside a panel for the chosen one."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files
from typing import Any

import polars as pl

_FORMATS = {"surveys": "{:,}", "auc": "{:.2f}", "tss": "{:.2f}", "boyce": "{:.2f}", "change": "{:+z.0%}"}
_TITLES = {"auc": "AUC", "tss": "TSS", "boyce": "Boyce"}
_MARK = ' <span class="unreliable">unreliable</span>'


def browser(species: pl.DataFrame, panels: Sequence[str], columns: Sequence[str]) -> str:
    """`panels` has the HTML for each row of `species`, which has the `columns` to list. The commonest come first."""
    columns = [name for name in columns if name in species.columns]
    rows = list(enumerate(species.rows(named=True)))
    rows.sort(key=lambda pair: -pair[1].get("surveys", 0))
    headings = "".join(f"<th>{_TITLES.get(name, name)}</th>" for name in ["species", *columns])
    lines = "".join(_line(number, row, columns) for number, row in rows)
    templates = "".join(
        f'<template id="s{number}"><h3>{_title(row)}</h3>{_facts(row)}{panels[number]}</template>'
        for number, row in rows
    )
    style, script = (files(__package__).joinpath(f"browser.{kind}").read_text("utf-8") for kind in ("css", "js"))
    return (
        f'<style>{style}</style><div class="browser"><div class="list">'
        '<input type="search" placeholder="Search the species" aria-label="Search the species">'
        f'<div class="rows"><table><thead><tr>{headings}</tr></thead><tbody>{lines}</tbody></table></div></div>'
        f'<div class="panel"></div></div>{templates}<script>{script}</script>'
    )


def _name(row: dict[str, Any]) -> str:
    name = escape(str(row["species"]))
    return (f"<i>{name}</i>" if " " in name else name) + ("" if row.get("reliable", True) else _MARK)


def _title(row: dict[str, Any]) -> str:
    return f"Species {_name(row)}" if isinstance(row["species"], int) else _name(row)


def _shown(row: dict[str, Any], column: str) -> str:
    return "–" if row[column] is None else _FORMATS[column].format(row[column])


def _line(number: int, row: dict[str, Any], columns: Sequence[str]) -> str:
    cells = [f'<td data-key="{escape(str(row["species"]))}">{_name(row)}</td>']
    cells += [
        f'<td data-key="{"" if row[own] is None else round(row[own], 4)}">{_shown(row, own)}</td>' for own in columns
    ]
    return f'<tr data-panel="s{number}" tabindex="0">{"".join(cells)}</tr>'


def _facts(row: dict[str, Any]) -> str:
    if "reliable" not in row:
        return ""
    facts = (
        f"In {row['surveys']:,} surveys. On {row['presences']:,} held-out presences in {row['blocks']:,} blocks: "
        f"AUC {_shown(row, 'auc')}, TSS {_shown(row, 'tss')}, Boyce index {_shown(row, 'boyce')}. "
        f"Its range is where its value is {row['threshold']:.2g} or more."
    )
    if not row["reliable"]:
        facts += " Validation could not show that this model is better than chance, so do not report it."
    return f"<p>{facts}</p>"
