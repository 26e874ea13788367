"""The reader, the writer and the commands, against pandas' own reading and writing."""

import contextlib
import io
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import ppca_tfp as pt
from benchmarks.harness import hide, show, timed
from ppca_tfp.app.cli import main as command
from ppca_tfp.app.tables import read_sheet, write_sheet

# Rows, columns, share hidden, extension.
FILES = {
    "small": (150, 8, 0.2, ".csv"),
    "tall": (200_000, 20, 0.2, ".csv"),
    "wide": (100, 10_000, 0.2, ".csv"),
    "mostly missing": (20_000, 100, 0.9, ".csv"),
    "tall, Parquet": (200_000, 20, 0.2, ".parquet"),
    "xlsx": (2_000, 20, 0.2, ".xlsx"),
}
PANDAS = {
    ".csv": (pd.read_csv, "to_csv"),
    ".parquet": (pd.read_parquet, "to_parquet"),
    ".xlsx": (pd.read_excel, "to_excel"),
}
RANK = 4


def pandas_write(frame, path):
    getattr(frame, PANDAS[path.suffix][1])(path, index=False)


def make_file(path, n_rows, n_columns, fraction):
    data = hide(pt.make_low_rank(n_rows, n_columns, RANK, random_state=0).data.round(4), fraction)
    frame = pd.DataFrame(data).add_prefix("x")
    frame.insert(0, "name", [f"item {row}" for row in range(n_rows)])
    pandas_write(frame, path)


def script(job, source, output):
    """What a user would write without the command: pandas around the same model."""
    frame = PANDAS[source.suffix][0](source)
    labels, data = frame[["name"]], frame.drop(columns="name")
    model = pt.PPCA(RANK, scale=True, random_state=0).fit(data)
    if job == "fit":
        return model.save(output)
    if job == "sample":
        return pandas_write(pd.DataFrame(model.sample(1000), columns=data.columns), output)
    result = model.impute(data) if job == "impute" else pd.DataFrame(model.transform(data))
    return pandas_write(pd.concat([labels, result.rename(columns=str)], axis=1), output)


def run(job, source, output):
    arguments = [job, str(source), "-o", str(output), "-m", "PPCA", "-k", str(RANK)]
    with contextlib.redirect_stdout(io.StringIO()):
        command(arguments, standalone_mode=False)


def compare(name, source, jobs):
    output = source.with_stem("output")
    ours, sheet = timed(partial(read_sheet, source), 0.5)
    theirs, frame = timed(partial(PANDAS[source.suffix][0], source), 0.5)
    data = sheet.measurements
    row = {"file": name, "shape": "{:,} x {:,}".format(*data.shape), "read (s)": ours}
    row["read"] = theirs / ours
    row["same numbers"] = np.allclose(data, frame[data.columns], rtol=1e-14, equal_nan=True)
    filled = data.where(data.notna(), np.random.default_rng(0).standard_normal(data.shape))
    whole = pd.concat([frame[["name"]], filled], axis=1)
    ours = timed(partial(write_sheet, output, sheet, filled), 0.5)[0]
    row["write"] = timed(partial(pandas_write, whole, output), 0.5)[0] / ours
    run("fit", source, output)  # The first command pays for the imports.
    for job in jobs:
        ours = timed(partial(run, job, source, output), 0.3)[0]
        row[job] = timed(partial(script, job, source, output), 0.3)[0] / ours
    return row


def start_up():
    def seconds(*arguments):
        return timed(partial(subprocess.run, [sys.executable, *arguments], capture_output=True))[0]

    ours = seconds("-c", "from ppca_tfp.app.cli import main; main()", "--help")
    return {"--help (s)": ours, "import pandas (s)": seconds("-c", "import pandas")}


def main(shrink=1):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, (n_rows, n_columns, fraction, extension) in FILES.items():
            source = Path(folder, "input" + extension)
            make_file(source, max(n_rows // shrink, 100), n_columns, fraction)
            # A thousand wide rows take pandas most of this benchmark's time to write.
            jobs = ["impute", "fit", "embed", *(["sample"] if n_columns < 1000 else [])]
            rows.append(compare(name, source, jobs))
    show("Files and commands: times quicker than pandas around the same PPCA", rows)
    show("Start-up", [start_up()])


if __name__ == "__main__":
    main()
