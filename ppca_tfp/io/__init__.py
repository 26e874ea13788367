"""Tables in files, as people save them. `reading` holds the pipeline, with a module a step."""

from ppca_tfp.io.dates import read_times
from ppca_tfp.io.qualifiers import Qualifiers
from ppca_tfp.io.reading import interpret, read_sheet, read_table
from ppca_tfp.io.sheet import Grid, ReadOptions, Sheet, Style, unique_names
from ppca_tfp.io.writing import write_sheet, write_table

__all__ = [
    "Grid",
    "Qualifiers",
    "ReadOptions",
    "Sheet",
    "Style",
    "interpret",
    "read_sheet",
    "read_table",
    "read_times",
    "unique_names",
    "write_sheet",
    "write_table",
]
