import wave

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.io import wavfile

from ppca_tfp.app.cli import main

RATE = 8000


@pytest.fixture
def sources(rng):
    return np.column_stack([rng.laplace(size=RATE) / 8, np.sin(np.arange(RATE) / 5) / 2])


@pytest.fixture
def mix(sources):
    channels = sources @ [[1, 0.6], [0.5, 1]]
    return 0.9 * channels / np.abs(channels).max()


def write(path, channels, kind=16):
    if isinstance(kind, str):
        wavfile.write(path, RATE, channels.astype(kind))
        return path
    whole = np.rint(channels * 2 ** (kind - 1)).astype("<i4") + (128 if kind == 8 else 0)
    with wave.open(str(path), "wb") as file:
        file.setparams((channels.shape[1], kind // 8, RATE, 0, "NONE", ""))
        file.writeframes(whole.reshape(-1, 1).view(np.uint8)[:, : kind // 8].tobytes())
    return path


def separate(recording, folder, *options):
    return CliRunner().invoke(main, ["separate", str(recording), "-o", str(folder), *options])


@pytest.mark.parametrize("kind", [8, 16, 24, 32, "float32", "float64"])
def test_every_sample_format_gives_the_sources(kind, sources, mix, tmp_path):
    result = separate(write(tmp_path / "mix.wav", mix, kind), tmp_path / "new" / "out")
    assert result.exit_code == 0, result.output
    paths = sorted((tmp_path / "new" / "out").iterdir())
    assert [path.name for path in paths] == ["source_1.wav", "source_2.wav"]
    for path, source in zip(paths, sources.T[::-1], strict=True):
        rate, samples = wavfile.read(path)
        assert (rate, samples.dtype) == (RATE, np.int16 if kind in (8, 16) else np.float32)
        assert np.corrcoef(samples, source)[0, 1] > 0.995


def test_a_silent_channel_is_not_a_source(mix, tmp_path):
    recording = write(tmp_path / "mix.wav", np.column_stack([mix, np.zeros(RATE)]))
    assert separate(recording, tmp_path / "out").output.count("of the power") == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda mix: mix[:, :1], "is mono"),
        (lambda mix: mix[:, [0, 0]], "same signal"),
        (lambda mix: 0 * mix, "silent"),
        (lambda mix: mix[:0], "no samples"),
    ],
)
def test_a_recording_that_cannot_be_separated_says_why(change, message, mix, tmp_path):
    result = separate(write(tmp_path / "mix.wav", change(mix)), tmp_path / "out")
    assert result.exit_code == 1
    assert message in result.output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", [16, 24])
@pytest.mark.parametrize("length", [0, 3, 12, 20, 36, 42, 44, 1001, 1004, 1006])
def test_a_truncated_file_says_so(length, kind, mix, tmp_path):
    recording = write(tmp_path / "mix.wav", mix, kind)
    recording.write_bytes(recording.read_bytes()[:length])
    result = separate(recording, tmp_path / "out")
    assert result.exit_code == 1
    assert "truncated" in result.output


def test_a_recording_that_was_written_to_a_pipe(mix, tmp_path):
    content = bytearray(write(tmp_path / "mix.wav", mix).read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    (tmp_path / "mix.wav").write_bytes(content)
    assert separate(tmp_path / "mix.wav", tmp_path / "out").exit_code == 0
    assert len(wavfile.read(tmp_path / "out" / "source_1.wav")[1]) == len(mix)


def test_the_recording_is_never_replaced(mix, tmp_path):
    recording = write(tmp_path / "source_2.wav", mix)
    before = recording.read_bytes()
    assert "is an input" in separate(recording, tmp_path).output
    assert recording.read_bytes() == before
