"""Which files a source holds, and their bytes, however they are stored."""

import io
import os
import pickle
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from daskfacesr.errors import BadImage, Refused
from daskfacesr.io.files import iter_files
from daskfacesr.io.listing import list_files
from daskfacesr.io.location import Location
from daskfacesr.io.manifest import UNFINISHED, UNFINISHED_MARK
from tests.image_samples import tar, write

NOISE = np.random.default_rng(0).integers(0, 16, 100_000, np.uint8).tobytes()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def listed(tmp_path):
    def listed(given, **options):
        places = [*map(Location.parse, given)] if isinstance(given, list) else Location.parse(given)
        return list_files(places, Location.parse(tmp_path / "spool"), **options)

    return listed


def contents(listing):
    """As a worker gets them. A file's fault is None."""
    reader, files = pickle.loads(pickle.dumps((listing.reader, [*iter_files(listing.files)])))
    found = zip(files, reader.read_many(files), strict=True)
    return {file.name: None if isinstance(got, BadImage) else got for file, got in found}


def versions(listing):
    return {file.name: file.version for file in iter_files(listing.files)}


@pytest.mark.parametrize("form", ["folder", "zip", "tar", "gztar", "bztar", "xztar"])
def test_every_form_gives_the_photos_and_counts_the_litter(folder, listed, form):
    photos = ["a.png", "b.png.partial", "no-suffix", "notes.txt", "unfinished-export/é.png"]
    photos += ["unfinished-export.png", "ü/.hidden.png"]
    litter = [".DS_Store", "ü/._a.png", "a.json", "s/zarr.json", "new.zarr/receipts/lease"]
    ours = [f"begun/{UNFINISHED}/{name}" for name in (UNFINISHED_MARK, "half.png")]
    folders = [
        "#recycle",
        "#snapshot",
        ".Trash-1000",
        "ü/@eaDir",
        "$RECYCLE.BIN",
        ".zfs",
        "~snapshot",
    ]
    inside = [f"{name}/{file}" for name in [*folders, "s"] for file in ("1.png", "x/2.png")]
    write(folder, {name: name.encode() for name in photos + litter + ours + inside})
    listing = listed(folder if form == "folder" else shutil.make_archive(folder, form, folder))
    assert [*contents(listing).items()] == [(name, name.encode()) for name in sorted(photos)]
    assert listing.skipped == len(litter) + len(folders)


def test_only_our_mark_makes_a_folder_an_unfinished_export(folder, listed):
    write(folder, {f"{UNFINISHED}/{UNFINISHED_MARK}": b""})
    with pytest.raises(Refused, match="unfinished export"):
        listed(folder)


def test_shards_patterns_lists_and_single_files(folder, listed):
    shard = {"0.jpg": b"zero", "0.json": b"{}", "0.txt": b"a caption"}
    write(folder, {"0.tar": tar(shard), "0.parquet": b"", "0_stats.json": b"", "x[1]/a.png": b"a"})
    write(
        folder,
        {"more/1.tar.gz": tar({"0.jpg": b"one"}, "w:gz"), "2.tgz": tar({"0.jpg": b"two"}, "w:gz")},
    )
    everything = listed(folder)
    assert everything.skipped == 4
    assert contents(everything) == {
        "0.tar/0.jpg": b"zero",
        "2.tgz/0.jpg": b"two",
        "more/1.tar.gz/0.jpg": b"one",
        "x[1]/a.png": b"a",
    }
    assert [*contents(listed(folder / "*.tar"))] == ["0.tar/0.jpg"]
    assert [*contents(listed(folder / "**/*.tar*"))] == ["0.tar/0.jpg", "more/1.tar.gz/0.jpg"]
    assert [*contents(listed([folder / "x[1]/a.png", folder / "0.tar"]))] == [
        "0.tar/0.jpg",
        "x[1]/a.png",
    ]
    for single in (
        folder / "x[1]/a.png",
        folder / "x[1]",
        folder / "x[1]/*.png",
        [folder / "x[1]/a.png"],
    ):
        assert contents(listed(single)) == {"a.png": b"a"}
    for missing, message in (
        (folder / "*.zip", "Nothing matches"),
        ([folder / "b"], "not exist"),
        ([], "empty"),
    ):
        with pytest.raises(Refused, match=message):
            listed(missing)


def test_what_cannot_be_listed_is_named_and_the_rest_is_kept(folder, listed, monkeypatch):
    write(folder, {"a.png": b"a", "closed/b.png": b"b", "cut.tar": tar({"c.png": NOISE})[:2000]})
    scandir = os.scandir

    def closed_to_all(path):  # file modes would not stop a superuser
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", closed_to_all)
    listing = listed(folder)
    assert contents(listing) == {"a.png": b"a"}
    assert [name for name, _ in listing.unreadable] == ["closed", "cut.tar"]
    assert listing.unreadable[0][1] == "Permission denied"
    with pytest.raises(Refused, match="Permission denied"):
        listed(folder / "closed")


@pytest.mark.parametrize("form", ["folder", "tar", "gztar"])
def test_links_work_in_a_tar_as_in_a_folder(folder, listed, form):
    write(folder, {"z/real.png": b"real", "z/y/.DS_Store": b""})
    os.link(folder / "z/real.png", folder / "hard.png")
    links = {"a/up.png": "../z/real.png", "chain.png": "a/up.png", "b": "z", "z/loop": ".."}
    links |= {"c": "z/y", "back.png": "c/../real.png"}
    links |= {"through.png": "b/real.png", "broken.png": "nowhere", "self.png": "self.png"}
    (folder / "a").mkdir()
    for name, target in links.items():
        (folder / name).symlink_to(target)
    real = ["a/up.png", "b/real.png", "back.png", "chain.png", "hard.png", "through.png"]
    real += ["z/real.png"]
    listing = listed(folder if form == "folder" else shutil.make_archive(folder, form, folder))
    assert contents(listing) == dict.fromkeys(real, b"real") | {
        "broken.png": None,
        "self.png": None,
    }


def test_a_link_in_a_tar_never_reaches_this_machines_files(folder, listed):
    write(folder, {"own.png": b"own"})
    targets = [str(folder / "own.png"), "../in/own.png", "own.png"]
    links = {f"{number}.png": (tarfile.SYMTYPE, target) for number, target in enumerate(targets)}
    assert contents(listed(write(folder, {"a.tar": tar(links)}) / "a.tar")) == dict.fromkeys(links)


def test_a_vanished_file_fails_alone_but_a_vanished_source_stops_the_job(folder, listed):
    listing = listed(write(folder, {"a.png": b"a", "b.png": b"b", "c.png": b"c"}))
    (folder / "a.png").unlink()
    (folder / "c.png").unlink()
    os.mkfifo(folder / "c.png")
    assert contents(listing) == {"a.png": None, "b.png": b"b", "c.png": None}
    shutil.rmtree(folder)
    with pytest.raises(OSError, match="cannot see"):
        contents(listing)


@pytest.mark.parametrize("form", ["folder", "zip", "tar", "gztar"])
def test_a_version_changes_with_its_file_even_if_size_and_time_do_not(folder, listed, form):
    def now(files):
        for name in files:
            os.utime(write(folder, {name: files[name]}) / name, (10**9, 10**9))
        return versions(
            listed(folder if form == "folder" else shutil.make_archive(folder, form, folder))
        )

    before = now({"same.png": b"same", "small.png": b"1", "large.png": NOISE})
    while (write(folder.parent, {"tick": b"."}) / "tick").stat().st_ctime_ns <= (
        folder / "large.png"
    ).stat().st_ctime_ns + 10**7:
        pass  # file times move in steps of a few milliseconds
    after = now({"small.png": b"2", "large.png": NOISE[::-1], "new.png": b""})
    assert [name for name in before if before[name] == after[name]] == ["same.png"]
    assert all(0 <= stamp < 2**63 for stamp in after.values())


def test_an_unchanged_shard_is_not_read_again(folder, listed, tmp_path, monkeypatch):
    indexes = Location.parse(tmp_path / "indexes")
    write(folder, {f"{n}.tar": tar({"a.png": b"%d" % n, "a.json": b""}) for n in range(3)})
    listed(folder, cache=indexes)
    write(folder, {"1.tar": tar({"b.png": NOISE})})
    fresh, opened, open_tar = listed(folder), [], tarfile.open
    monkeypatch.setattr(tarfile, "open", lambda **given: opened.append(given) or open_tar(**given))
    assert listed(folder, cache=indexes).files.equals(fresh.files)
    assert (len(opened), len(indexes.children())) == (1, 3)
    for name in indexes.children():
        (indexes / name).write((indexes / name).read()[:20])
    assert listed(folder, cache=indexes).files.equals(fresh.files)


@pytest.mark.parametrize("method", ["STORED", "DEFLATED", "BZIP2", "LZMA"])
def test_a_damaged_zip_member_fails_alone(folder, listed, method):
    with zipfile.ZipFile(file := io.BytesIO(), "w", getattr(zipfile, f"ZIP_{method}")) as archive:
        for name in "abc":
            archive.writestr(f"{name}.png", NOISE[:2000])
        start = archive.getinfo("b.png").header_offset
    for at in 26, 36, 45, 200, 900:
        content = bytearray(file.getvalue())
        content[start + at] ^= 0x55
        found = contents(listed(write(folder, {"a.zip": content}) / "a.zip"))
        assert found.pop("b.png") in (None, NOISE[:2000])
        assert found == {"a.png": NOISE[:2000], "c.png": NOISE[:2000]}
    assert contents(listed(folder / "a.zip"))["b.png"] is None


@pytest.mark.parametrize("mode", ["w:gz", "w:bz2", "w:xz"])
def test_a_compressed_tar_that_fails_its_own_check_is_refused(folder, listed, mode):
    whole = tar({"a.png": NOISE[:5000], "b.png": NOISE[:5000]}, mode)
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (1000, -6)]
    for content in *flipped, whole[:-4], whole[:1000].ljust(len(whole), b"\0"):
        with pytest.raises(Refused, match="not a whole zip or tar"):
            listed(write(folder, {"a.tgz": content}) / "a.tgz")


def test_a_tar_that_has_lost_members_is_refused_and_a_padded_one_is_not(folder, listed):
    files = {"PK.png": b"a", "b.png": b"b", "c.png": b"c"}
    whole = tar(files)
    for content in (
        whole[:1024],
        *(whole[:1024] + fill * 512 + whole[1536:] for fill in (b"\0", b"x")),
    ):
        with pytest.raises(Refused, match="not a whole zip or tar"):
            listed(write(folder, {"a.tar": content}) / "a.tar")
    assert contents(listed(write(folder, {"a.tar": whole + b"padding"}) / "a.tar")) == files
