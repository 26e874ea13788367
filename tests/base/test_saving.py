import io
import json
import os
import zipfile
from collections import Counter, namedtuple

import numpy as np
import pytest

import ppca_tfp as pt
from ppca_tfp.base.files import replacing
from ppca_tfp.records import RECORDS


@pytest.fixture
def saved(tmp_path, rng):
    pt.PPCA(2).fit(rng.normal(size=(20, 4))).save(tmp_path / "model.ppca")
    return tmp_path / "model.ppca"


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)


@pytest.mark.parametrize("kept", [0, 2, 300, -1])
def test_a_truncated_file_is_called_so(saved, kept):
    saved.write_bytes(saved.read_bytes()[:kept])
    with pytest.raises(ValueError, match="truncated"):
        pt.load(saved)


def test_a_damaged_array_is_noticed(saved):
    content = bytearray(saved.read_bytes())
    content[content.rindex(b"\x93NUMPY") + 130] ^= 1
    saved.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        pt.load(saved)


def test_a_newer_format_is_called_so(saved):
    rewrite(saved, "model.json", lambda text: json.dumps(json.loads(text) | {"version": 99}))
    with pytest.raises(ValueError, match="version 99, which is newer"):
        pt.load(saved)


def test_other_files_are_not_models(tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    np.savez(tmp_path / "arrays.npz", a=[1])
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match="not a ppca_tfp model"):
            pt.load(path)


def test_pickled_arrays_are_never_opened(saved):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}]), allow_pickle=True)
    rewrite(saved, "0.npy", lambda _: pickled.getvalue())
    with pytest.raises(ValueError, match="allow_pickle"):
        pt.load(saved)


def test_a_failed_write_leaves_the_old_file(saved):
    before = saved.read_bytes()
    with pytest.raises(KeyboardInterrupt), replacing(saved) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_replacing_keeps_permissions_and_links(saved):
    saved.chmod(0o600)
    link = saved.with_name("link")
    link.symlink_to(saved)
    with replacing(link) as draft:
        draft.write_text("new")
    assert link.is_symlink()
    assert (saved.read_text(), saved.stat().st_mode & 0o777) == ("new", 0o600)


def test_no_flipped_bit_gives_another_model_or_another_error(saved):
    good, rows = saved.read_bytes(), np.eye(4)
    wanted, entry = pt.load(saved).transform(rows), good.index(b"PK\x01\x02")
    header = good.index(b"\x93NUMPY")
    for at in *range(header - 60, header + 130), *range(entry, entry + 120):
        saved.write_bytes(good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :])
        try:
            np.testing.assert_array_equal(pt.load(saved).transform(rows), wanted)
        except ValueError as error:
            assert saved.name in str(error)


@pytest.mark.parametrize("size", [1, 2**34])
def test_an_array_of_another_size_than_it_declares_is_refused(saved, size):
    header = io.BytesIO()
    description = {"descr": "<f8", "fortran_order": False, "shape": (size,)}
    np.lib.format.write_array_header_1_0(header, description)
    rewrite(saved, "0.npy", lambda _: header.getvalue() + bytes(32))
    with pytest.raises(ValueError, match=r"damaged.*declares"):
        pt.load(saved)


def test_a_read_only_file_is_not_replaced(saved, monkeypatch):
    before = saved.read_bytes()
    saved.chmod(0o444)
    if os.access(saved, os.W_OK):  # The superuser may write anything.
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(PermissionError, match="read-only"):
        pt.load(saved).save(saved)
    assert saved.read_bytes() == before


@pytest.mark.parametrize(
    ("old", "what"),
    [
        ("PPCA", "a model"),
        ("warm_start", "an argument of PPCA"),
        ("history_", "an attribute of PPCA"),
        ("memory", "a record"),
        ("n_seen", "a field of 'memory'"),
    ],
)
def test_an_unknown_name_is_called_so(saved, old, what):
    rewrite(saved, "model.json", lambda text: text.decode().replace(f'"{old}"', '"novel_"'))
    with pytest.raises(ValueError, match=f"model.ppca holds {what} named 'novel_', which"):
        pt.load(saved)


def test_a_file_over_the_limit_is_called_so(saved, monkeypatch):
    monkeypatch.setattr("ppca_tfp.limits.MOST_NUMBERS", 100)
    with pytest.raises(ValueError, match=r"model\.ppca is too large to open"):
        pt.load(saved)


def test_a_record_may_change_its_name_and_the_order_of_its_fields(saved, monkeypatch):
    renamed = namedtuple("Renamed", ["counts", "n_rows", "n_seen"])
    monkeypatch.setitem(RECORDS, "memory", renamed)
    memory = pt.load(saved)._memory_
    assert (type(memory), memory.n_seen, memory.counts.tolist()) == (renamed, 20, [20] * 4)


def test_nothing_is_left_out_of_a_file_in_silence(saved, monkeypatch):
    model = pt.load(saved)
    model.novel_ = 1
    with pytest.raises(TypeError, match="novel_ cannot be saved, since PPCA does not declare"):
        model.save(saved)
    del model.novel_
    monkeypatch.delitem(RECORDS, "memory")
    with pytest.raises(TypeError, match="A Memory cannot be saved"):
        model.save(saved)


def test_each_member_is_read_once(saved, monkeypatch):
    opened, open_member = Counter(), zipfile.ZipFile.open

    def counting(archive, name, *arguments):
        opened[name] += 1
        return open_member(archive, name, *arguments)

    monkeypatch.setattr(zipfile.ZipFile, "open", counting)
    pt.load(saved)
    with zipfile.ZipFile(saved) as archive:
        assert opened == Counter(archive.namelist())
