"""The visible sheets of a workbook as a table, whose cells keep their types."""

from datetime import date, time, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from mtrl.core.errors import InputError
from mtrl.files.arrow import column_of
from mtrl.files.csv_table import HEAD_ROWS, Expected, header_score, title_notes
from mtrl.files.csv_writer import unguard
from mtrl.files.limits import MAX_WORKBOOK_BYTES, readable
from mtrl.files.names import listing, quoted
from mtrl.files.table import Part, Table

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def workbook_table(path: Path, is_expected: Expected) -> Table:
    """The sheets that have the most expected columns."""
    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise InputError(f"{path} is over {MAX_WORKBOOK_BYTES >> 20} MiB. Save it as CSV.")
    sheets, ignored = {}, []
    with readable(path, CalamineError), CalamineWorkbook.from_path(path) as book:
        for sheet in book.sheets_metadata:
            rows = book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            table = _sheet_table(f"{path}, sheet {quoted(sheet.name)}", rows, is_expected)
            if table is not None and sheet.visible == SheetVisibleEnum.Visible:
                sheets[sheet.name] = table
            elif table is not None:
                ignored.append(sheet.name)
    if not sheets:
        raise InputError(f"{path} has no visible sheet with rows below a header.")
    scores = {name: sum(map(is_expected, table.names)) for name, table in sheets.items()}
    ignored += [name for name in sheets if scores[name] < max(scores.values())]
    table = Table.join(
        path, {name: sheets[name] for name in sheets if name not in ignored}, "sheet"
    )
    if ignored:
        table.notes.append(f"{path}: ignored the sheets {listing(ignored)}: hidden, or no log.")
    return table


def _sheet_table(path: str, rows: list[list[Any]], is_expected: Expected) -> Table | None:
    top = [[_name(cell) for cell in row] for row in rows[:HEAD_ROWS]]
    header = max(range(len(top)), key=lambda row: header_score(top[row], is_expected), default=0)
    typed = [[*map(_typed, row)] for row in rows]
    kept = [row for row in range(header + 1, len(rows)) if {*typed[row]} != {None}]
    if not kept:
        return None
    columns = [column_of(cells) for cells in zip(*(typed[row] for row in kept), strict=True)]
    part = Part(path, pa.table(columns, names=top[header]), np.array(kept) + 1)
    return Table(path, [part], title_notes(path, top, header))


def _name(cell: Any) -> str:
    return unguard(f"{cell:g}" if isinstance(cell, float) else str(cell).strip())


def _typed(cell: Any) -> Any:
    """A column may mix dates with and without a time, or times of day with durations."""
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if isinstance(cell, date | time):
        return cell.isoformat()
    return None if isinstance(cell, str) and not cell.strip() else cell
