"""`separate`: a multichannel recording in, one recording a source out."""

import re
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import soundfile
from click import echo
from scipy.io import wavfile

from ppca_tfp.app.commands.outputs import check_outputs
from ppca_tfp.base.files import replacing
from ppca_tfp.linear.ica import ICA
from ppca_tfp.typing import Array

_PEAK = 0.9
# A program that writes to a pipe cannot go back to the header, and declares about 2 or 4 GiB.
_UNKNOWN_SIZE = 0x7FFF_F000


def separate(
    recording: Path, folder: Path, n_components: int | None, method: str, seed: int
) -> None:
    """Unmix the channels by ICA, and write the sources to `folder`, loudest first."""
    rate, channels, is_deep = _read_recording(recording)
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
    _write_wavs(paths, rate, model.transform(channels), is_deep)
    for path, share in zip(paths, model.explained_variance_ratio_, strict=True):
        echo(f"{path}: {share:.1%} of the power")


def _read_recording(path: Path) -> tuple[int, Array, bool]:
    """Return the sampling rate, the samples (N, channels), and whether those exceed 16 bits."""
    try:
        with soundfile.SoundFile(path) as sound:
            samples, log = sound.read(always_2d=True), sound.extra_info
    except soundfile.LibsndfileError as error:
        raise ValueError(f"{path} is truncated, or is no recording: {error.error_string}") from None
    # The library reads what there is, and says only in its log that more was declared.
    sizes = re.findall(r"(?:RIFF|data) : (\d+) \(should be (\d+)\)", log)
    if any(int(found) < int(declared) < _UNKNOWN_SIZE for declared, found in sizes):
        raise ValueError(f"{path} is truncated.")
    if len(samples) == 0:
        raise ValueError(f"{path} holds no samples.")
    return sound.samplerate, samples, sound.subtype in ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")


def _write_wavs(paths: list[Path], rate: int, signals: Array, is_deep: bool) -> None:
    """Write each column of `signals` (N, M) just short of full scale; all of them, or none.

    Samples are 32-bit floating point if `is_deep`, and otherwise 16-bit PCM.
    """
    with ExitStack() as drafts:
        for path, signal in zip(paths, signals.T, strict=True):
            scaled = signal * (_PEAK / (np.abs(signal).max() or 1))
            samples = scaled.astype(np.float32) if is_deep else np.rint(scaled * 2**15).astype("i2")
            wavfile.write(drafts.enter_context(replacing(path)), rate, samples)
