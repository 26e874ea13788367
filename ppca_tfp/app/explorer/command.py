"""`ppca-tfp explore`."""

import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from ppca_tfp.app.options import INPUT_FILE, reading_options


@click.command()
@click.argument("file", required=False, type=INPUT_FILE)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="Default: any port that is free."
)
@click.option("--browser/--no-browser", default=True, help="Open the page at once (default: yes).")
@reading_options
def explore(file: Path | None, port: int, browser: bool, reading: Any) -> None:
    """Map a table, find its groups and pick out rows, in a browser.

    The page is served to this machine only. Without FILE, open a table from the page.
    """
    from ppca_tfp.app import explorer

    try:
        running = explorer.explore(file, port=port, **vars(reading))
    except (ModuleNotFoundError, OSError) as error:
        raise click.ClickException(str(error)) from None
    with running, suppress(KeyboardInterrupt):
        click.echo(f"The explorer is at {running.url}\nPress Ctrl-C to stop it.")
        if browser:
            webbrowser.open(running.url)
        running.wait()
