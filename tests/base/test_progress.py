import sys

import pytest

import ppca_tfp as pt
from ppca_tfp.base import progress

X = pt.hide_at_random(pt.make_low_rank(50, 5, 2, random_state=0).data, 0.2, random_state=0)


@pytest.mark.parametrize(
    ("setting", "is_terminal", "quiet_seconds", "is_shown"),
    [
        (True, False, 1000, True),
        (False, True, 0, False),
        (None, True, 0, True),
        (None, True, 1000, False),
        (None, False, 0, False),
    ],
)
def test_when_a_bar_appears(setting, is_terminal, quiet_seconds, is_shown, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    pt.PPCA(2, progress=setting).fit(X)
    assert ("PPCA" in capsys.readouterr().err) == is_shown


def test_an_interrupted_fit_keeps_the_earlier_one():
    def interrupt(objective):
        raise KeyboardInterrupt

    model = pt.PPCA(2).fit(X)
    score = model.score(X)
    with pytest.raises(KeyboardInterrupt), progress.listening(interrupt):
        model.fit(2 * X)
    assert model.score(X) == score
