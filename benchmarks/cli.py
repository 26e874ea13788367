"""The reader, the writer and every command, against a script of pandas around the same model."""

import contextlib
import io
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import wavfile
from sklearn.decomposition import FastICA

import ppca_tfp as pt
from benchmarks.harness import hide, show, timed
from ppca_tfp.app.cli import main as cli
from ppca_tfp.io import read_sheet, write_sheet

# Rows, columns, share hidden, extension.
FILES = {
    "small": (150, 8, 0.2, ".csv"),
    "tall": (100_000, 20, 0.2, ".csv"),
    "wide": (100, 5_000, 0.2, ".csv"),
    "mostly missing": (10_000, 100, 0.9, ".csv"),
    "tall, Parquet": (100_000, 20, 0.2, ".parquet"),
    "xlsx": (1_000, 20, 0.2, ".xlsx"),
}
# Samples and channels. A recording has no gaps.
RECORDINGS = {"small": (8_000, 2), "tall": (480_000, 4), "wide": (16_000, 32)}
PANDAS = {
    ".csv": (pd.read_csv, "to_csv"),
    ".parquet": (pd.read_parquet, "to_parquet"),
    ".xlsx": (pd.read_excel, "to_excel"),
}
RANK, N_SAMPLED, BUDGET = 4, 100, 0.2
CONFIG = f'gaps.fraction = 0.1\nmodels.a = {{ model = "PPCA", n_components = {RANK} }}'


def command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        cli(list(map(str, arguments)), standalone_mode=False)


def speed_up(ours, theirs):
    return timed(theirs, BUDGET)[0] / timed(ours, BUDGET)[0]


def pandas_write(path, *frames):
    frame = pd.concat(frames, axis=1).rename(columns=str)
    getattr(frame, PANDAS[path.suffix][1])(path, index=False)


def script(job, source, output):
    """What a user would write without the command."""
    frame = PANDAS[source.suffix][0](source)
    labels, truth = frame[["name"]], frame.drop(columns="name")
    data = pt.hide_at_random(truth, 0.1, 0) if job == "run" else truth
    model = pt.PPCA(RANK, scale=True, random_state=0).fit(data)
    if job in ("fit", "run"):
        model.save(output)
    if job in ("impute", "run"):
        pandas_write(output, labels, filled := model.impute(data))
    if job in ("embed", "run"):
        pandas_write(output, labels, pd.DataFrame(model.transform(data)))
    if job == "sample":
        pandas_write(output, pd.DataFrame(model.sample(N_SAMPLED), columns=data.columns))
    if job == "run":
        low, high = model.impute_interval(data)
        return np.nanmean((filled - truth) ** 2), ((low <= truth) & (truth <= high)).mean()
    return None


def compare_files(source):
    output, read = source.with_stem("output"), partial(PANDAS[source.suffix][0], source)
    sheet, frame = read_sheet(source), read()
    data = sheet.measurements
    seconds = timed(partial(pt.read_table, source), 2 * BUDGET)[0]
    row = {"shape": "{:,} x {:,}".format(*data.shape), "read (s)": seconds}
    row["read"] = timed(read, 2 * BUDGET)[0] / seconds
    row["same numbers"] = np.allclose(data, frame[data.columns], rtol=1e-14, equal_nan=True)
    filled = data.where(data.notna(), np.random.default_rng(0).standard_normal(data.shape))
    ours = partial(write_sheet, output, sheet, filled)
    return row | {"write": speed_up(ours, partial(pandas_write, output, frame[["name"]], filled))}


def compare_commands(source):
    output, config = source.with_stem("output"), source.with_name("config.toml")
    common = [source, "-o", output, "-m", "PPCA", "-k", RANK]
    lines = {"impute": common, "fit": common, "embed": common, "sample": [*common, "-n", N_SAMPLED]}
    if source.suffix == ".csv":  # An experiment writes CSV, whatever it reads.
        config.write_text(CONFIG)
        lines["run"] = [config, "--data", source, "-o", source.with_name("results")]
    row = {
        job: speed_up(partial(command, job, *line), partial(script, job, source, output))
        for job, line in lines.items()
    }
    return row | {"explore (s)": timed(partial(serve, source), BUDGET)[0]}


def serve(source):
    """Do what `explore` does before a page can be drawn: read the table and start the server."""
    with pt.explore(pt.read_table(source)):
        pass


def compare_separation(folder, n_samples, n_channels):
    rng, recording = np.random.default_rng(0), folder / "mix.wav"
    mix = rng.laplace(size=(n_samples, n_channels)) @ rng.normal(size=(n_channels, n_channels))
    wavfile.write(recording, 16_000, (30_000 * mix / np.abs(mix).max()).astype(np.int16))

    def by_hand():
        rate, channels = wavfile.read(recording)
        for number, source in enumerate(FastICA(random_state=0).fit_transform(channels).T):
            samples = (30_000 * source / np.abs(source).max()).astype(np.int16)
            wavfile.write(folder / f"{number}.wav", rate, samples)

    ours = partial(command, "separate", recording, "-o", folder / "sources")
    ours()  # The first call pays for the imports.
    return {"shape": f"{n_samples:,} x {n_channels}", "separate": speed_up(ours, by_hand)}


def start_up(source):
    def seconds(code, *arguments):
        line = [sys.executable, "-c", code, *arguments]
        return timed(partial(subprocess.run, line, capture_output=True, check=True), BUDGET)[0]

    ours = partial(seconds, "from ppca_tfp.app.cli import main; main()")
    return {
        "--help": ours("--help"),
        "models": ours("models"),
        "fit, small": ours("fit", source, "-o", source.with_name("model.ppca")),
        "import pandas, sklearn": seconds("import pandas, sklearn.decomposition"),
    }


def main(shrink=1):
    rows, sources = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for name, (n_rows, n_columns, fraction, extension) in FILES.items():
            n_rows = max(n_rows // shrink, 100)
            data = pt.make_low_rank(n_rows, n_columns, RANK, random_state=0).data.round(4)
            labels = pd.DataFrame({"name": [f"item {row}" for row in range(n_rows)]})
            sources.append(source := folder / f"input{len(sources)}{extension}")
            pandas_write(source, labels, pd.DataFrame(hide(data, fraction)).add_prefix("x"))
            if not rows:
                compare_commands(source)  # The first calls pay for the imports.
            rows.append({"file": name} | compare_files(source) | compare_commands(source))
        show("Files and commands: times quicker than pandas around the same PPCA", rows)
        rows = [
            {"recording": name} | compare_separation(folder, max(n_samples // shrink, 4000), width)
            for name, (n_samples, width) in RECORDINGS.items()
        ]
        show("Recordings: times quicker than SciPy around FastICA", rows)
        show("Seconds in a new process", [start_up(sources[0])])


if __name__ == "__main__":
    main()
