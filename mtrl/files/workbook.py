"""The sheets of a workbook, each of which is read as the CSV file that it would be saved as."""

import csv
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from mtrl.core.errors import InputError
from mtrl.files.csv_table import CsvTable
from mtrl.files.joined_table import JoinedTable
from mtrl.files.limits import MAX_WORKBOOK_BYTES, readable
from mtrl.files.names import listing, quoted
from mtrl.files.table import Table

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def workbook_table(path: Path, is_expected: Callable[[str], bool]) -> Table:
    """The sheets that have the most expected columns."""
    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise InputError(f"{path} is over {MAX_WORKBOOK_BYTES >> 20} MiB. Save it as CSV.")
    sheets = {}
    with readable(path, CalamineError), CalamineWorkbook.from_path(path) as book:
        for name in book.sheet_names:
            rows, text = (
                book.get_sheet_by_name(name).to_python(skip_empty_area=False),
                io.StringIO(),
            )
            if any(map(any, rows)):
                csv.writer(text).writerows(rows)
                content = partial(pa.BufferReader, text.getvalue().encode("utf-8-sig"))
                sheets[name] = CsvTable(f"{path}, sheet {quoted(name)}", content, is_expected)
    if not sheets:
        raise InputError(f"{path} has only empty sheets.")
    scores = {name: sum(map(is_expected, table.names)) for name, table in sheets.items()}
    names = [name for name in sheets if scores[name] == max(scores.values())]
    tables = [sheets.pop(name) for name in names]
    found = JoinedTable(path, tables, names, "sheet") if tables[1:] else tables[0]
    if sheets:
        found.notes.append(f"{path}: ignored the sheets {listing([*sheets])}, which lack columns.")
    return found
