"""The `separate` command: a multichannel recording in, one recording a source out."""

from pathlib import Path

import click


@click.command()
@click.argument(
    "recording", metavar="MIX.wav", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for source_1.wav, source_2.wav and so on, loudest first.",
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
@click.option("--seed", type=click.IntRange(0), default=0, help="Fixes the result.")
def separate(
    recording: Path, folder: Path, n_components: int | None, method: str, seed: int
) -> None:
    """Separate the sources in a multichannel WAV file, by ICA.

    Each channel must be a weighted sum of the sources, without delays or echoes.
    """
    from ppca_tfp.app.audio import read_wav, write_wavs
    from ppca_tfp.linear.ica import ICA

    rate, channels = read_wav(recording)
    if channels.shape[1] < 2:
        raise ValueError(f"{recording} is mono. Separation needs a channel for each source.")
    if (channels == channels[0]).all():
        raise ValueError(f"{recording} is silent.")
    model = ICA(n_components, method=method, random_state=seed).fit(channels)
    if n_components is None and model.n_components_ == 1:
        raise ValueError(
            f"The channels of {recording} all carry the same signal, so it is mono in effect. "
            "Separation needs a different mixture in each channel."
        )
    paths = [folder / f"source_{number + 1}.wav" for number in range(model.n_components_)]
    if any(path.exists() and path.samefile(recording) for path in paths):
        raise ValueError(f"Writing to {folder} would replace {recording}. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    write_wavs(paths, rate, model.transform(channels), is_deep=channels.dtype.itemsize > 2)
    for path, share in zip(paths, model.explained_variance_ratio_, strict=True):
        click.echo(f"{path}: {share:.1%} of the power")
