"""The explorer: maps of a table, in a browser or in Jupyter. Bokeh loads only when it starts."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ppca_tfp.app.explorer.server import Explorer
    from ppca_tfp.typing import TableLike


def explore(
    table: "TableLike | str | os.PathLike[str] | None" = None, *, port: int = 0, **options: Any
) -> "Explorer":
    """Serve the explorer on this machine, in the background, and return its handle.

    As the last line of a Jupyter cell the handle shows the page; elsewhere, open its `url`.

    Parameters
    ----------
    table : a DataFrame, array or `measured` table (N, D), the path of a table file, or None to
        open one in the page.
    port : where to listen; 0 takes any free port.
    options : for a file, those of `read_table`.
    """
    if find_spec("bokeh") is None:
        raise ModuleNotFoundError(
            'The explorer needs Bokeh. Run `pip install ".[explorer]"` in a clone of ppca_tfp, or '
            "`pip install bokeh` anywhere.",
            name="bokeh",
        )
    from ppca_tfp.app.explorer.catalogue import TableFile, as_typed, from_table
    from ppca_tfp.app.explorer.server import Explorer
    from ppca_tfp.app.explorer.session import Session
    from ppca_tfp.io import ReadOptions

    typed = as_typed(ReadOptions(**options))
    if table is None:
        return Explorer(Session(options=typed), port)
    if isinstance(table, str | os.PathLike):
        Path(table).expanduser().stat()  # Other faults are for the page, where they can be mended.
        return Explorer(Session(file=TableFile(os.fspath(table)), options=typed), port)
    if options:
        raise TypeError(f"The options {', '.join(options)} apply only to a file.")
    return Explorer(Session().with_table(from_table(table)), port)
