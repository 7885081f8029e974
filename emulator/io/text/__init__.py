"""Text tables, as any spreadsheet, locale or script saves them.

A file becomes text (`files`), the text becomes rows of cells (`rows`), and the header and data are
told from titles and remarks (`layout`, `header`). Rows that do not fit are refused (`misfits`).
The result is a `Table`, whose cells are still text.
"""

from emulator.io.text.cells import MISSING, number, plain, split_unit
from emulator.io.text.files import SIZE_LIMIT, is_netcdf, local_file, open_netcdf, read_text
from emulator.io.text.layout import read_table
from emulator.io.text.table import Table, frame_table

__all__ = [
    "MISSING",
    "SIZE_LIMIT",
    "Table",
    "frame_table",
    "is_netcdf",
    "local_file",
    "number",
    "open_netcdf",
    "plain",
    "read_table",
    "read_text",
    "split_unit",
]
