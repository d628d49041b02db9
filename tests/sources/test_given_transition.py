import numpy as np
import pyarrow as pa
import pytest

import fastplm
from fastplm import InputError
from fastplm.data.noise import pair
from fastplm.sources.given_transition import read_transition

T = [[0.8, 0.2], [0.3, 0.7]]


@pytest.mark.parametrize(
    "text",
    [
        "0.8,0.2\n0.3,0.7\n",
        "8e-01  2e-01\n3e-01  7e-01\n",
        "\ufeffMy matrix;\r\n\r\n0,8;0,2;\r\n0,3;0,7;\r\n",
        "true class\t007\t'=a\n007\t.8\t.2\n'=a\t.3\t.7\n",
        ",=a,007\n007,0.2,0.8\n=a,0.7,0.3\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    np.testing.assert_allclose(read_transition(tmp_path / "t.csv", ["007", "=a"]), T, atol=1e-6)


def test_arrays_and_rounded_rows(tmp_path):
    np.save(tmp_path / "t.npy", T)
    np.testing.assert_allclose(read_transition(tmp_path / "t.npy", ["a", "b"]), T, atol=1e-6)
    np.testing.assert_allclose(read_transition([[0.33] * 3] * 3, list("abc")).sum(1), 1, atol=1e-6)


def test_a_data_frame_is_read_by_its_names():
    named = pa.table({"true": ["b", "a"], "b": [0.7, 0.2], "a": [0.3, 0.8]})
    np.testing.assert_allclose(read_transition(named, ["a", "b"]), T, atol=1e-6)
    with pytest.raises(InputError, match="no row for the class 'a'"):
        read_transition(named.drop_columns("true"), ["a", "b"])
    np.testing.assert_allclose(read_transition(named.to_pandas().set_index("true"), ["a", "b"]), T, atol=1e-6)


def test_row_ten_belongs_to_class_ten(tmp_path, digits, quick):
    run = fastplm.train((digits[0][:120], np.arange(120) % 12), tmp_path, transition=pair(12, 0.3), **quick)
    assert run.classes == list(map(str, range(12)))
    assert read_transition(tmp_path / "transition.csv", run.classes)[9, 10] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,0,0\n0,1,0\n0,0,1", "is 3 x 3, but the data has 2 classes"),
        ("0.8,0.1\n0.3,0.7", "do not sum to 1: that of 'a' has 0.9"),
        ("0.8,0.3\n0.2,0.7", "transpose it"),
        ("80,20\n30,70", "from 0 to 1"),
        ("0.8,nan\n0.3,0.7", "from 0 to 1"),
        (",a,c\na,1,0\nb,0,1", "no column for the class 'b'"),
        ("0.8,x\n0.3,0.7", "cannot be read as a matrix"),
        ("", "holds no table"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_transition(tmp_path / "t.csv", ["a", "b"])
