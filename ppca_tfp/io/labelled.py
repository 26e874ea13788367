"""The files of SPSS, Stata, SAS and Weka, whose columns declare their levels and their gaps."""

import re
from collections import Counter, defaultdict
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
_NUMBER_FORMATS = {"sav": r"(F|N|E|COMMA|DOT|DOLLAR|PCT)[\d.]+", "dta": r"%[\d.]+[efg]c?"}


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
        coded, meta = read(path, **given, **({} if kind == "xport" else {"user_missing": True}))
        declared = {*meta.missing_ranges, *meta.missing_user_values}
        frame = read(path, **given)[0] if declared else coded
    except (library.ReadstatError, library.PyreadstatError) as error:
        raise ValueError(f"This is not a whole {path.suffix} file ({error}).") from None
    variables, as_codes = {}, matching(meta.column_names, options.numeric)
    for name in meta.column_names:
        labels = meta.variable_value_labels.get(name)
        labels = labels or catalog_labels.get(meta.variable_to_label.get(name), {})
        variable = variables[name] = Variable(
            meta.column_names_to_labels.get(name),
            labels,
            meta.missing_ranges.get(name, []),
            meta.variable_measure.get(name, "unknown"),
            meta.original_variable_types.get(name),
            coded[name][frame[name].isna()].dropna().to_dict() if name in declared else {},
            meta.readstat_variable_types[name] == "string",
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
    columns, given = {}, defaultdict[str, dict[str, Any]](dict)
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
        declarations = _declarations(variable, kind)
        # A gap that is left still says why it is one, if this format can declare the code.
        if declarations.get("missing_ranges") or declarations.get("missing_user_values"):
            reasons = pd.Series(variable.gaps, dtype=object).reindex(column.index)
            if (is_left := column.isna() & reasons.notna()).any():
                column = column.astype(object).mask(is_left, reasons).infer_objects()
        columns[name] = column
        for argument in filter(declarations.get, declarations):
            given[argument][name] = declarations[argument]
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
    with path.open("w", encoding=first.style.encoding.removesuffix("-sig")) as file:
        optional("arff").dump({"relation": "table", "attributes": attributes, "data": rows}, file)


def _frame(cells: pa.Table) -> pd.DataFrame:
    """Make text of long IDs, since these formats hold every number as a float."""
    frame = pd.DataFrame({name: as_series(cells[name]) for name in cells.column_names})
    long = [
        name for name, ids in frame.select_dtypes("integer").items() if (ids.abs() > 2**53).any()
    ]
    return frame.astype(dict.fromkeys(long, "string"))


def _declarations(variable: Variable, kind: str) -> dict[str, Any]:
    """Return what this kind of file can say of a column, by the name of pyreadstat's argument."""
    found: dict[str, Any] = {"column_labels": variable.title}
    if kind == "xport":
        return found
    labels = {_whole(code): label for code, label in variable.labels.items()}
    letters = {code for code in (*labels, *variable.gaps.values()) if _is_letter(code, variable)}
    if kind == "sav":
        found |= {"missing_ranges": variable.missing, "variable_measure": variable.measure}
    if kind == "dta" and all(map(str.islower, letters)):
        found["missing_user_values"] = sorted(letters)
    else:
        labels = {code: label for code, label in labels.items() if code not in letters}
    if re.fullmatch(_NUMBER_FORMATS[kind], variable.display or ""):
        found["variable_format"] = variable.display
    return found | {"variable_value_labels": labels}


def _is_letter(code: Any, variable: Variable) -> bool:
    """Stata and SAS mark the gaps among numbers with letters, as in .a."""
    return isinstance(code, str) and not variable.is_text


def _levels(variable: Variable) -> dict[Any, str]:
    """Return the label of each code that is not a gap, told apart if two are the same."""
    labels = {
        code: label
        for code, label in variable.labels.items()
        if not _is_letter(code, variable)
        and not any(gap["lo"] <= code <= gap["hi"] for gap in variable.missing)
    }
    repeats, ordered = Counter(labels.values()), sorted(labels.items())
    return {c: label if repeats[label] == 1 else f"{label} ({_whole(c)})" for c, label in ordered}


def _whole(code: Any) -> Any:
    return int(code) if isinstance(code, float) and code.is_integer() else code


def _with_dates_as_text(line: str) -> str:
    """The library knows every type of attribute but this one."""
    return re.sub(r"""(?i)^(\s*@attribute\s+('.*?'|".*?"|\S+)\s+)date\b.*""", r"\1string", line)
