"""`separate`: a multichannel recording in, one recording a source out."""

import struct
import warnings
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from click import echo
from scipy.io import wavfile

from ppca_tfp.app.commands.outputs import check_outputs
from ppca_tfp.base.files import replacing
from ppca_tfp.linear.ica import ICA
from ppca_tfp.typing import Array

_PEAK = 0.9


def separate(
    recording: Path, folder: Path, n_components: int | None, method: str, seed: int
) -> None:
    """Unmix the channels by ICA, and write the sources to `folder`, loudest first."""
    rate, channels = _read_wav(recording)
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
    folder.mkdir(parents=True, exist_ok=True)
    check_outputs(paths, [recording])
    _write_wavs(paths, rate, model.transform(channels), is_deep=channels.dtype.itemsize > 2)
    for path, share in zip(paths, model.explained_variance_ratio_, strict=True):
        echo(f"{path}: {share:.1%} of the power")


def _read_wav(path: Path) -> tuple[int, np.ndarray]:
    """Return the sampling rate, and the samples (N, channels) in the type that the file has."""
    with warnings.catch_warnings():
        # Recorders add chunks of their own, which hold no sound.
        warnings.filterwarnings("ignore", "Chunk", wavfile.WavFileWarning)
        warnings.filterwarnings("error", "Reached EOF", wavfile.WavFileWarning)
        try:
            rate, samples = wavfile.read(path)
        except (
            ValueError,
            struct.error,
            UnboundLocalError,  # How SciPy meets a file that has no samples chunk.
            ZeroDivisionError,
            wavfile.WavFileWarning,
        ) as error:
            raise ValueError(
                f"{path} is truncated, or is not a WAV file of PCM or floating-point samples "
                f"({error})"
            ) from None
    if len(samples) == 0:
        raise ValueError(f"{path} holds no samples.")
    return rate, samples.reshape(len(samples), -1)


def _write_wavs(paths: list[Path], rate: int, signals: Array, is_deep: bool) -> None:
    """Write each column of `signals` (N, M) just short of full scale; all of them, or none.

    Samples are 32-bit floating point if `is_deep`, and otherwise 16-bit PCM.
    """
    with ExitStack() as drafts:
        for path, signal in zip(paths, signals.T, strict=True):
            scaled = signal * (_PEAK / (np.abs(signal).max() or 1))
            samples = scaled.astype(np.float32) if is_deep else np.rint(scaled * 2**15).astype("i2")
            wavfile.write(drafts.enter_context(replacing(path)), rate, samples)
