"""WAV files in and out."""

import struct
import warnings
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from ppca_tfp.base.files import replacing
from ppca_tfp.typing import Array

_PEAK = 0.9


def read_wav(path: Path) -> tuple[int, np.ndarray]:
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


def write_wavs(paths: list[Path], rate: int, signals: Array, is_deep: bool) -> None:
    """Write each column of `signals` (N, M) just short of full scale; all of them, or none.

    Samples are 32-bit floating point if `is_deep`, and otherwise 16-bit PCM.
    """
    with ExitStack() as drafts:
        for path, signal in zip(paths, signals.T, strict=True):
            scaled = signal * (_PEAK / (np.abs(signal).max() or 1))
            samples = scaled.astype(np.float32) if is_deep else np.rint(scaled * 2**15).astype("i2")
            wavfile.write(drafts.enter_context(replacing(path)), rate, samples)
