"""A sheet of an Excel workbook as CSV, so that it is laid out by the same rules."""

import csv
import dataclasses
import io
import re
import warnings
from typing import Any

from .._dataset import DataError
from .._job import Job, quote
from .files import File, list_zip


def is_spreadsheet(file: File) -> bool:
    return file.suffix in (".xlsx", ".xlsm")


def sheet_as_csv(file: File, job: Job, of_nodes: bool) -> File:
    """The sheet that is named for nodes or for edges, or else the fullest. Formulas give their stored results."""
    try:
        import openpyxl
    except ImportError as error:
        raise ImportError("reading a spreadsheet needs openpyxl: pip install openpyxl") from error

    job.check_unpacked(sum(member.size for member in list_zip(file, job)), file.size, "unpacking this file", file)
    with file.open() as stream, warnings.catch_warnings(action="ignore"):
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            texts = {sheet.title: text for sheet in shown if (text := _write_csv(sheet, file, job))}
        except DataError:
            raise
        except Exception as error:  # openpyxl lets its parsers' errors through.
            raise DataError(f"cannot be read as a spreadsheet: {error}", file) from error
    usual = re.compile("node|vert|feature|label" if of_nodes else "edge|link", re.IGNORECASE)
    title = max(texts, key=lambda title: (bool(usual.match(title)), len(texts[title])), default="")
    if len(texts) > 1:
        job.note(f"of the {len(texts)} sheets of {file.name}, {quote(title)} was read")
    return dataclasses.replace(file, contents=texts.get(title, "").encode(), encoding="utf-8")


def _write_csv(sheet: Any, file: File, job: Job) -> str:
    # A sheet's declared size can be wrong, or vast.
    sheet.reset_dimensions()
    text = io.StringIO()
    writer = csv.writer(text)
    for row in sheet.values:
        writer.writerow(row)
        job.check_unpacked(text.tell(), file.size, "unpacking this file", file)
    return text.getvalue() if text.getvalue().strip(',"\r\n') else ""
