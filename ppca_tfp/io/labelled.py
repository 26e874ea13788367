"""The files of SPSS, Stata, SAS and Weka, whose columns declare their levels and their gaps."""

import re
from collections import Counter
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from ppca_tfp.data.foreign import as_series
from ppca_tfp.io.choices import matching
from ppca_tfp.io.sheet import Grid, ReadOptions, Sheet, Variable, arrow_table

#: pyreadstat's name for each extension.
READSTAT = {".sav": "sav", ".zsav": "sav", ".dta": "dta", ".sas7bdat": "sas7bdat", ".xpt": "xport"}


def optional(library: str) -> Any:
    """Import a library of the `formats` extra."""
    try:
        return import_module(library)
    except ImportError:
        raise ValueError("This kind of file needs `pip install 'ppca_tfp[formats]'`.") from None


def read_statistical(path: Path, options: ReadOptions) -> Grid:
    """Read declared missing values as gaps, and columns whose values all have labels as levels."""
    library, kind = optional("pyreadstat"), READSTAT[path.suffix.lower()]
    read, given = getattr(library, f"read_{kind}"), {"encoding": options.encoding}
    if kind == "sas7bdat" and (catalog := path.with_suffix(".sas7bcat")).exists():
        catalog_labels = library.read_sas7bcat(catalog, **given)[1].value_labels
    else:
        catalog_labels = {}
    try:
        frame, meta = read(path, **given)
        declared = read(path, True, user_missing=True, **given)[1] if kind == "sav" else meta
    except (library.ReadstatError, library.PyreadstatError) as error:
        raise ValueError(f"This is not a whole {path.suffix} file ({error}).") from None
    variables, as_codes = {}, matching(meta.column_names, options.numeric)
    for name in meta.column_names:
        labels = meta.variable_value_labels.get(name)
        labels = labels or catalog_labels.get(meta.variable_to_label.get(name), {})
        variable = variables[name] = Variable(
            meta.column_names_to_labels.get(name),
            labels,
            declared.missing_ranges.get(name, []),
            meta.variable_measure.get(name, "unknown"),
        )
        seen = set(frame[name].dropna().unique()) - {""}
        if seen and seen <= labels.keys() and name not in as_codes:
            levels = _levels(variable)
            dtype = pd.CategoricalDtype(list(levels.values()), variable.measure == "ordinal")
            frame[name] = frame[name].map(levels).astype(dtype)
    return Grid(arrow_table(frame), meta.column_names, variables=variables)


def write_statistical(path: Path, cells: pa.Table, first: Sheet) -> None:
    """Write levels as codes with labels: their own, if they were read with any."""
    library, kind = optional("pyreadstat"), READSTAT[path.suffix.lower()]
    columns, variables = {}, {name: Variable() for name in cells.column_names}
    for name, column in _frame(cells).items():
        variable = first.variables.get(name, Variable())
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes = {label: code for code, label in _levels(variable).items()}
            if not set(column.dropna()) <= codes.keys():
                codes = {level: code for code, level in enumerate(column.cat.categories, 1)}
                measure = "ordinal" if column.cat.ordered else "nominal"
                labels = {code: str(level) for level, code in codes.items()}
                variable = Variable(variable.title, labels, [], measure)
            column = column.astype(object)
            column = column if kind == "xport" else column.map(codes)  # It has no labels.
        columns[name], variables[name] = column, variable

    def each(part: str) -> Mapping[str, Any]:
        return {name: found for name, v in variables.items() if (found := getattr(v, part))}

    given = {"column_labels": each("title")}
    if kind != "xport":
        given["variable_value_labels"] = {
            name: {_whole(code): label for code, label in labels.items()}
            for name, labels in each("labels").items()
        }
    if kind == "sav":
        given |= {"missing_ranges": each("missing"), "variable_measure": each("measure")}
    try:
        getattr(library, f"write_{kind}")(pd.DataFrame(columns), path, **given)
    except (library.ReadstatError, library.PyreadstatError) as error:
        raise ValueError(f"A {path.suffix} file cannot hold this table: {error}") from None


def read_arff(path: Path, options: ReadOptions) -> Grid:
    """Read nominal attributes as levels."""
    arff = optional("arff")
    with path.open(encoding=options.encoding or "utf-8-sig") as file:
        try:
            content = arff.load(map(_with_dates_as_text, file))
        except arff.ArffException as error:
            raise ValueError(f"This is not a whole ARFF file. {error}") from None
    names = [name for name, _ in content["attributes"]]
    frame = pd.DataFrame(content["data"], columns=names)
    for name, kind in content["attributes"]:
        if isinstance(kind, list):
            frame[name] = pd.Categorical(frame[name], list(dict.fromkeys(kind)))
    return Grid(arrow_table(frame), names)


def write_arff(path: Path, cells: pa.Table, first: Sheet) -> None:
    """Write levels as nominal attributes, and whatever else is not a number as a string."""

    def kind(column: pd.Series) -> Any:
        if isinstance(column.dtype, pd.CategoricalDtype):
            return list(map(str, column.cat.categories))
        return "NUMERIC" if column.dtype.kind in "fiu" else "STRING"

    frame = _frame(cells)
    rows = frame.astype("string").to_numpy(object, na_value=None).tolist()
    attributes = [(name, kind(column)) for name, column in frame.items()]
    with path.open("w", encoding=first.style.encoding) as file:
        optional("arff").dump({"relation": "table", "attributes": attributes, "data": rows}, file)


def _frame(cells: pa.Table) -> pd.DataFrame:
    """Make text of long IDs, since these formats hold every number as a float."""
    frame = pd.DataFrame({name: as_series(cells[name]) for name in cells.column_names})
    long = [
        name for name, ids in frame.select_dtypes("integer").items() if (ids.abs() > 2**53).any()
    ]
    return frame.astype(dict.fromkeys(long, "string"))


def _levels(variable: Variable) -> dict[Any, str]:
    """Return the label of each code that is not a gap, told apart if two are the same."""
    labels = {
        code: label
        for code, label in variable.labels.items()
        if not any(gap["lo"] <= code <= gap["hi"] for gap in variable.missing)
    }
    repeats = Counter(labels.values())
    ordered = sorted(labels.items(), key=lambda pair: (isinstance(pair[0], str), pair[0]))
    return {c: label if repeats[label] == 1 else f"{label} ({_whole(c)})" for c, label in ordered}


def _whole(code: Any) -> Any:
    return int(code) if isinstance(code, float) and code.is_integer() else code


def _with_dates_as_text(line: str) -> str:
    """The library knows every type of attribute but this one."""
    return re.sub(r"""(?i)^(\s*@attribute\s+('.*?'|".*?"|\S+)\s+)date\b.*""", r"\1string", line)
