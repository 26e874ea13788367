"""The `ppca-tfp` command. Each command imports what it needs when it runs, so help is quick."""

import io
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from ppca_tfp import __version__
from ppca_tfp.app.explorer.command import explore
from ppca_tfp.app.options import FOLDER, INPUT_FILE, OUTPUT_FILE, SEED, request_options
from ppca_tfp.app.start_up import defer_imports, rare_collections


class _Group(click.Group):
    """Reports bad input, and warnings, in one line each."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        # A console's encoding may lack a letter of a column's name, which is no reason to stop.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        with rare_collections():
            return super().main(*arguments, **options)

    def invoke(self, context: click.Context) -> Any:
        with warnings.catch_warnings(), _unwinding_on_sigterm():
            warnings.showwarning = lambda message, *_, **__: click.echo(
                f"Warning: {_one_line(message)}", err=True
            )
            try:
                return super().invoke(context)
            except click.UsageError as error:
                raise click.UsageError(error.format_message()) from None
            except BrokenPipeError:
                raise
            except (ValueError, TypeError, OSError, MemoryError, NotImplementedError) as error:
                if context.params["traceback"]:
                    raise
                raise click.ClickException(_one_line(error) or type(error).__name__) from None


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Exit by an exception, which removes any drafts of the outputs."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _one_line(message: object) -> str:
    return " ".join(str(message).splitlines())


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ppca-tfp")
@click.option("--traceback", is_flag=True, help="Show where an error arose.")
def main(traceback: bool) -> None:
    """Fill the gaps in a table, map its rows and draw new ones, with latent variable models.

    Tables may be delimited text, workbooks, Parquet, npy, ARFF, or files of SPSS, Stata or SAS.
    """


@main.command()
@click.argument("source", metavar="TABLE", type=INPUT_FILE)
@click.option("--std", is_flag=True, help="Also write standard deviations, to OUT.std.EXT.")
@click.option(
    "--interval",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    is_flag=False,
    flag_value=0.9,
    metavar="[LEVEL]",
    help="Also write intervals (0.9 by default), to OUT.low.EXT and OUT.high.EXT.",
)
@click.option(
    "--draws",
    type=click.IntRange(0, 200),
    default=0,
    metavar="N",
    help="Also write N multiple imputations, to OUT.draw1.EXT and so on.",
)
@click.option("--report", type=OUTPUT_FILE, help="Also write the Imputer's test of itself.")
@click.option("--save", type=OUTPUT_FILE, help="Also save the model, for use on other files.")
@request_options("Imputer", "The filled table. Its extension sets the format.")
def impute(**arguments: Any) -> None:
    """Fill the gaps in a table.

    Numbers and categories are filled. Observed cells, IDs, free text and dates stay as they are.
    """
    from ppca_tfp.app.commands import modelling

    modelling.impute(**arguments)


@main.command()
@click.argument("source", metavar="TABLE", type=INPUT_FILE)
@click.option(
    "--summary",
    type=OUTPUT_FILE,
    help="Print the model's summary, and write its tables: fa.csv gives fa.loadings.csv and so on.",
)
@request_options("PPCA", "The model file, such as model.ppca.")
def fit(**arguments: Any) -> None:
    """Fit a model and save it.

    Give the file to --model in the other commands, or to ppca_tfp.load.
    """
    from ppca_tfp.app.commands import modelling

    modelling.fit(**arguments)


@main.command()
@click.argument("source", metavar="TABLE", type=INPUT_FILE)
@click.option("--scores", is_flag=True, help="Add each row's log density and group probability.")
@request_options("PPCA", "The coordinates, after the columns that are passed through.")
def embed(**arguments: Any) -> None:
    """Give each row its latent coordinates and its group."""
    from ppca_tfp.app.commands import modelling

    modelling.embed(**arguments)


@main.command()
@click.argument("source", metavar="[TABLE|MODEL]", type=INPUT_FILE, required=False)
@click.option(
    "-n", "--n-rows", type=click.IntRange(1), default=1000, show_default=True, help="How many."
)
@request_options("Imputer", "The synthetic rows.")
def sample(**arguments: Any) -> None:
    """Draw synthetic rows like a table's, or from a saved model."""
    from ppca_tfp.app.commands import modelling

    modelling.sample(**arguments)


@main.command()
@click.argument("config", type=INPUT_FILE)
@click.option("-o", "--output", type=FOLDER, help="For the results.  [default: output/CONFIG]")
@click.option("--data", type=INPUT_FILE, help="A table to use in place of the config's data.")
def run(config: Path, output: Path | None, data: Path | None) -> None:
    """Run the experiment that a TOML file describes."""
    from ppca_tfp.app.commands.config import read_config
    from ppca_tfp.app.commands.experiment import run_experiment

    run_experiment(read_config(config, data), output or Path("output", config.stem))


@main.command()
@click.argument("name", required=False)
def models(name: str | None) -> None:
    """List the models, or describe one and its arguments."""
    defer_imports()
    from ppca_tfp.app.commands.printing import print_models

    print_models(name)


@main.command()
@click.argument("recording", metavar="MIX.wav", type=INPUT_FILE)
@click.option(
    "-o", "--output", "folder", required=True, type=FOLDER, help="For source_1.wav and so on."
)
@click.option(
    "-k",
    "--n-components",
    type=click.IntRange(1),
    help="How many sources. By default, one for each independent channel.",
)
@click.option(
    "--method",
    type=click.Choice(["auto", "ml", "ep", "vi"]),
    default="auto",
    help="ml assumes no noise; ep and vi model it, and are slower.",
)
@SEED
def separate(**arguments: Any) -> None:
    """Separate the sources in a multichannel WAV file, by ICA.

    Each channel must be a weighted sum of the sources, without delays or echoes.
    """
    defer_imports()
    from ppca_tfp.app.commands.separate import separate

    separate(**arguments)


main.add_command(explore)
