"""Files and archives whose text or names are not UTF-8."""

import io
import struct
import tarfile
import zipfile
import zlib

import pytest

from tests.support.installation import failure

TEXTS = {
    "cp1252": "name = 'Zürich'\r\nprice = 5 €\r\n",
    "shift_jis": "name = '表示'\nprice = 5 円\n",  # The second byte of 表 is a backslash.
    "utf-16-le": "name = '上海'\nprice = 5 元\n",
}


@pytest.mark.parametrize(("encoding", "text"), TEXTS.items(), ids=list(TEXTS))
def test_text_in_another_encoding_is_refused_or_reported_until_that_is_named(box, encoding, text):
    box.files.write("a", text.encode(encoding))
    name = text.split("'")[1]
    assert failure(box.files.replace, "a", "price", "côut").code == "wrong_encoding"
    assert box.files.read("a") == text.encode(encoding)
    for wanted in (name, "price"):
        assert [each.path for each in box.files.search(wanted).skipped] == ["a"]
    assert box.files.search("absent").skipped == []

    found = box.files.search(name, encoding=encoding)
    assert ([each.text for each in found], found.skipped) == ([text.splitlines()[0]], [])
    assert box.files.replace("a", "price", name, encoding=encoding) == 1
    assert box.files.read("a") == text.replace("price", name).encode(encoding)
    assert box.files.read_text("a", line=2, encoding=encoding) == text.replace("price", name).splitlines(True)[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_file_with_a_byte_order_mark_is_edited_in_that_encoding(box, encoding):
    box.files.write("a", "\ufeffa = 1\r\nb = 2\r\n".encode(encoding))
    box.files.replace("a", "1\nb", "é\nc")
    assert box.files.read("a") == "\ufeffa = é\r\nc = 2\r\n".encode(encoding)


def test_what_an_encoding_cannot_hold_or_read_is_an_error_that_changes_nothing(box):
    box.files.write("a", "café".encode("cp1252"))
    assert "cp1252 has no '表'" in failure(box.files.replace, "a", "caf", "表", encoding="cp1252").message
    assert failure(box.files.replace, "a", "caf", "", encoding="zlib").code == "invalid_arguments"
    assert (failure(box.files.read_text, "a").code, box.files.read("a")) == ("wrong_encoding", b"caf\xe9")


def unmarked_zip(name, extra=b""):
    """Return a zip archive whose one name has these bytes, and no mark that says how they are encoded."""
    packed, placeholder = io.BytesIO(), "x" * len(name)
    with zipfile.ZipFile(packed, "w") as archive:
        info = zipfile.ZipInfo(placeholder)
        info.extra = extra
        archive.writestr(info, "content")
    return packed.getvalue().replace(placeholder.encode(), name)


def gnu_tar(name, encoding):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT, encoding=encoding) as archive:
        archive.addfile(tarfile.TarInfo(name))
    return packed.getvalue()


NAME = "表示/résumé.txt"
UNICODE_PATH = struct.pack("<HHBI", 0x7075, 5 + len(NAME.encode()), 1, zlib.crc32(b"??/r?sum?.txt")) + NAME.encode()


@pytest.mark.parametrize(
    "archive",
    [unmarked_zip(NAME.encode()), unmarked_zip(b"??/r?sum?.txt", UNICODE_PATH), gnu_tar(NAME, "utf-8")],
    ids=["as macOS and zip write it", "as WinZip and WinRAR write it", "tar"],
)
def test_an_archive_keeps_its_names(box, tmp_path, archive):
    (tmp_path / "archive").write_bytes(archive)
    box.files.upload(tmp_path / "archive", unpack=True)
    assert [each.path for each in box.files.list(recursive=True)] == ["表示", NAME]


@pytest.mark.parametrize(
    "archive", [unmarked_zip("表示.txt".encode("cp932")), gnu_tar("表示.txt", "cp932")], ids=["zip", "tar"]
)
def test_names_in_a_code_page_are_refused_until_it_is_named(box, tmp_path, archive):
    (tmp_path / "archive").write_bytes(archive)
    assert "Give the `encoding`" in failure(box.files.upload, tmp_path / "archive", unpack=True).message
    box.files.upload(tmp_path / "archive", unpack=True, encoding="cp932")
    assert [each.path for each in box.files.list(recursive=True)] == ["表示.txt"]
