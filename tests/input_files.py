"""Small inputs, and ways to look at what is read from them."""

import io
import zipfile

import openpyxl

CLEAN = "plot_id,lon,lat,species\n1,8.5,47.25,Carex flacca\n1,8.5,47.25,Isoëtes lacustris\n2,9.5,46.5,Poa annua\n"
EXPECTED = [(1, 8.5, 47.25, ["Carex flacca", "Isoëtes lacustris"]), (2, 9.5, 46.5, ["Poa annua"])]


def zipped(**files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(".".join(name.rsplit("_", 1)), content)
    return buffer.getvalue()


def species(surveys):
    return sorted(surveys.table["species"].to_list())


def said(surveys):
    return "\n".join(surveys.summary)


def by_place(surveys):
    """The species lists from west to east."""
    return surveys.table.sort("lon")["species"].to_list()


def workbook(**sheets):
    """An xlsx file with a sheet for each comma-separated text."""
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for name, text in sheets.items():
        sheet = book.create_sheet(name)
        for line in text.splitlines():
            sheet.append(
                [float(cell) if cell.replace(".", "", 1).isdigit() else cell or None for cell in line.split(",")]
            )
    book.save(buffer)
    return buffer.getvalue()
