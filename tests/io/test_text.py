"""Text files as spreadsheets and Windows save them, and as we write them."""

import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tomoloop import TomoloopError
from tomoloop.io import star
from tomoloop.io.acquisition import Acquisition, acquisitions
from tomoloop.io.confusion import Confusion
from tomoloop.io.documents import read_json, read_settings, write_table
from tomoloop.io.pairing import candidates
from tomoloop.io.paths import listed
from tomoloop.io.tables import numbers, read_table

TOMOGRAM = [Path("TS_01.mrc")]


def saved(name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)


@pytest.mark.parametrize(
    "text",
    [
        "tomogram,tilt_min,tilt_max,defocus\nTS_01,-60,57.5,40000",
        "\ufeffTomogram;Tilt Min;TiltMax;Defocus;\r\n;;;;\r\nTS_01 ;−60;57,500;4,0E+04;\r\n",
        'Defocus\tTILT-MAX\tTILT-MIN\tTomogram\r40000\t57,5\t-60\t"D:\\data\\TS_01.mrc"\r',
    ],
)
def test_tables_of_tilts(text):
    (found,) = acquisitions(TOMOGRAM, Acquisition(), saved("a.csv", text))
    assert (found.tilt_range, found.defocus) == ((-60, 57.5), 40000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tomogram,tilt_min,highest,defocus\nTS_01,-60,57,40000", "only tilt_min"),
        ('tomogram,defocus\nTS_01,"40,000"', "thousands"),
        ("tomogram,defocus\n,40000", "without a tomogram"),
    ],
)
def test_unclear_tables_of_tilts(text, message):
    with pytest.raises(TomoloopError, match=message):
        acquisitions(TOMOGRAM, Acquisition(), saved("a.csv", text))


@pytest.mark.parametrize(
    "text", ["-60\n0\n57.5", "\ufeff# angles\r\n −60,000;\r\n;\r\n57,500;\r\n", '"-60",\r57.5\t3\r']
)
def test_tilt_files(text):
    (found,) = acquisitions(TOMOGRAM, Acquisition(), None, [saved("TS_01.TLT", text)])
    assert found.tilt_range == (-60, 57.5)


def test_a_tilt_file_with_a_bad_angle_says_which():
    with pytest.raises(TomoloopError, match="entry 2 is 'nan'"):
        acquisitions(TOMOGRAM, Acquisition(), None, [saved("TS_01.tlt", "-60\nnan\n60")])


def test_lists_from_windows():
    found = listed(saved("a.txt", '\ufeff"raw\\TS 1.mrc";\r\n;\r\n~TS_2.mrc\r\n'))
    assert found == [Path("raw", "TS 1.mrc"), Path("~TS_2.mrc")]


def test_accents_pair_however_they_are_stored():
    names = ["cellule_é_1", "cellule_è_1"]
    assert candidates(names, [unicodedata.normalize("NFD", name) for name in names]) == [[0], [1]]


@pytest.mark.parametrize(
    ("read", "text"), [(read_json, '{"a":\r\n1}'), (read_settings, "a = 1\r\n")]
)
def test_documents_from_notepad(read, text):
    assert read(saved("a", text, "utf-8-sig")) == {"a": 1}
    with pytest.raises(TomoloopError, match="not UTF-8"):
        read(saved("a", text, "utf-16"))


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_json, "[]", "JSON object"),
        (read_json, "[" * 100_000, "JSON object"),
        (read_settings, 'data = "C:\\Users\\data"', "single quotes"),
        (read_settings, 'format_version = "1"', "whole number"),
    ],
    ids=["list", "deep", "path", "version"],
)
def test_bad_documents(read, text, message):
    with pytest.raises(TomoloopError, match=message):
        read(saved("a", text))


NAMES = st.text('=+-@0123,;" aé<', min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(NAMES, st.floats(-1e6, 1e6)), min_size=1, max_size=4))
def test_a_table_reads_back(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("table") / "a.csv"
    write_table(path, ({"name": name, "x": x} for name, x in rows))
    table, _ = read_table(path, ["name", "x"])
    names, values = zip(*rows, strict=True)
    assert tuple(table["name"]) == names
    np.testing.assert_allclose(numbers(table, ["x"], path)[:, 0], values, 1e-5, 1e-300)
    Confusion.of(names, names).write(path)
    assert Confusion.read(path).classes == sorted(set(names))


@given(st.lists(st.tuples(st.text("01e.é _", min_size=1), st.floats(-1e4, 1e4)), max_size=4))
def test_a_star_file_reads_back(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("star") / "a.star"
    table = pd.DataFrame(rows, columns=["rlnTomoName", "rlnCoordinateX"]).iloc[:, ::-1]
    star.write_table(path, "particles", table, "")
    (found,) = star.read_tables(path)
    assert found["rlnTomoName"].tolist() == table["rlnTomoName"].tolist()
    assert found["rlnCoordinateX"].tolist() == pytest.approx([x for _, x in rows], abs=1e-6)


def test_star_files_do_not_depend_on_the_systems_encoding():
    code = (
        "import pandas; from pathlib import Path; from tomoloop.io import star;"
        "star.write_table(Path('a.star'), 'a', pandas.DataFrame({'rlnTomoName': ['a']}), '');"
        "star.read_tables(Path('a.star'))"
    )
    strict = ["-X", "warn_default_encoding", "-W", "always::EncodingWarning"]
    run = subprocess.run([sys.executable, *strict, "-c", code], capture_output=True, check=True)
    assert b"star" not in run.stderr
