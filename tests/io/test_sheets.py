"""Files as people save them give the clean file's numbers, or a message that names the cause."""

import bz2
import gzip
import re

import numpy as np
import pandas as pd
import pytest

from kmeans_xp import scan
from kmeans_xp._io.sheet import spool
from kmeans_xp._io.sheet.opening import open_sheet
from kmeans_xp._io.sheet.roles import Request, read_with_roles
from kmeans_xp._io.source import ReadOptions
from kmeans_xp._io.text import file as text_file

CLEAN = "id,town,income,score\n007,Köln,15000.5,39\nb,Genève,1500.25,-81\nc,Oslo,216000,6\n"
VALUES = [[15000.5, 39], [1500.25, -81], [216000, 6]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, request=None, **options):
        path = tmp_path / "table"
        if callable(content):
            with path.open("wb") as file:
                content(file)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = open_sheet(path, ReadOptions(**options))
        roles = read_with_roles(table, request or Request())
        table.X = np.vstack(list(table.blocks(roles.features)))
        table.features = [column.name for column in roles.features]
        table.ids = roles.id and table.cells(roles.id).to_pylist()
        table.left_out = roles.left_out
        return table

    return read


def with_cells(text, **cells):
    for old, new in zip(("15000.5", "216000", "-81"), ("a", "b", "c"), strict=True):
        text = text.replace(old.replace(".", ",") if ";" in text else old, cells.get(new, old))
    return text


SAVINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "   "),
    "comma and space": CLEAN.replace(",", ", ").replace("Oslo", '"Oslo, Norway"'),
    "decimal commas": GERMAN,
    "thousands commas": with_cells(CLEAN, a='"15,000.5"', b='"216,000"'),
    "lakhs": with_cells(CLEAN, b='"2,16,000"'),
    "thousands points": with_cells(GERMAN, a="15.000,5", b="216.000"),
    "thousands spaces": with_cells(GERMAN, a="15\xa0000,5", b="216\u202f000"),
    "currency": with_cells(CLEAN, a='"$15,000.50"', b="216000 €", c="-$81"),
    "percent": with_cells(CLEAN, c="-8100%"),
    "brackets": with_cells(CLEAN, c="(81)"),
    "trailing minus": with_cells(CLEAN, c="81-"),
    "minus sign": with_cells(CLEAN, c="\u221281"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a bom": CLEAN.encode("utf-16-le"),
    "cp1252": GERMAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2 -1": bz2.compress(CLEAN.encode(), 1),
    "end-of-file mark": CLEAN + "\x1a",
    "title": "Sales in 2024,,,\n,,,\n" + CLEAN,
    "comments": "# made by hand\n# rows: 3\n" + CLEAN,
    "metadata": "Rows,3\nAuthor,me\n\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "group names": "who,,what,\n" + CLEAN,
    "units": CLEAN.replace("score\n", "score\n,,EUR,points\n"),
    "bracketed units": CLEAN.replace("score\n", "score\n[-],[-],[EUR],[-]\n"),
    "empty rows": CLEAN.replace("39\n", "39\n\n,,,\n   \n") + ",,,\n",
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in the header": CLEAN.replace("score", "score,"),
    "line break in a cell": CLEAN.replace("Oslo", '"Os\nlo"'),
    "fence": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_savings_give_the_clean_result(read, saving):
    table = read(SAVINGS[saving])
    assert table.features == ["income", "score"]
    assert table.X.tolist() == VALUES
    assert table.ids == ["007", "b", "c"]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("cp1252", "señor"),
        ("cp1252", "São João 20 °C"),
        ("utf-8", "2 ℃ № 7 ✅"),
    ],
)
def test_an_id_far_down_the_file_keeps_its_letters(read, encoding, name):
    text = "id,x\n" + "".join(f"abcdefgh{i},1.5\n" for i in range(20_000)) + f"{name},2\n"
    assert read(text.encode(encoding)).ids[-1] == name


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", "Muñoz García José Peña Málaga León Núñez Logroño Pérez Díaz"),
        ("cp1252", "Genève Hélène François Orléans Nîmes Besançon Noël André"),
        ("cp1252", "Tromsø Bodø"),
        ("cp1252", "Peña"),
        ("cp1252", "Sète Noël"),
        ("cp1250", "Łódź Kraków Wrocław Gdańsk Poznań Wiśniewski Dąbrowski"),
        ("cp1254", "İstanbul Şişli Yılmaz Çelik Şahin Öztürk Muğla"),  # noqa: RUF001
        ("cp932", "田中 佐藤 鈴木 東京 大阪 さくら 高橋"),
        ("cp1251", "Иван Петров Москва"),
        ("cp949", "서울 부산 대구 인천 김민수 이영희"),
        ("utf-32-be", "Köln Oslo"),
    ],
)
def test_names_in_a_code_page(read, encoding, names):
    ids = names.split()
    text = "id,x\n" + "".join(f"{name},{i}\n" for i, name in enumerate(ids))
    assert read(text.encode(encoding)).ids == ids


def test_long_columns_of_every_kind(read):
    rows = range(5, 140_000, 2)
    lines = (f'"r{i}";{i},5;{i if i % 9 else ""};{i} €;"St. {i}; A"\n' for i in rows)
    table = read("id;x;gappy;price;street\n" + "".join(lines))
    np.testing.assert_array_equal(table.X, [[i + 0.5, i if i % 9 else np.nan, i] for i in rows])
    assert table.left_out["street"] == "text"


def test_a_wide_table(read):
    X = np.random.default_rng(0).normal(size=(40, 600)).round(2)
    table = read("Survey\n" + pd.DataFrame(X).add_prefix("x").to_csv(index=False))
    assert table.features[-1] == "x599"
    assert table.X.tolist() == X.tolist()


@pytest.mark.parametrize(
    ("text", "features", "values"),
    [
        ("1,5;2,5\n3,5;4\n", ["0", "1"], [[1.5, 2.5], [3.5, 4]]),
        ("1,2\n3,4\n", ["0", "1"], [[1, 2], [3, 4]]),
        ("a,1,2\nb,3,4\n", ["1", "2"], [[1, 2], [3, 4]]),
        ("0,1\n.5,2\n3,4.5\n", ["0", "1"], [[0.5, 2], [3, 4.5]]),
        ("0,1,2,3\n0,1,6,9\n0,0,1,2\n", list("0123"), [[0, 1, 6, 9], [0, 0, 1, 2]]),
        ("land,2020,2021\na,1,5\nb,3,9\n", ["2020", "2021"], [[1, 5], [3, 9]]),
        (",x\n0,7\n1,2\n", ["x"], [[7], [2]]),
        (",0\n0,7\n1,2\n", ["0"], [[7], [2]]),
        (",0,1\n0,7,3\n1,2,9\n", ["0", "1"], [[7, 3], [2, 9]]),
        ("PAR1,PAR2\n1,2\n", ["PAR1", "PAR2"], [[1, 2]]),
        ("#\n1.5\n2\n", ["#"], [[1.5], [2]]),
        ("x\n1.5\n2\n", ["x"], [[1.5], [2]]),
        ("x\n1,5\n2\n3\n4\n", ["x"], [[1.5], [2], [3], [4]]),
        ("# x y\n1.5 2\n3 4\n", ["x", "y"], [[1.5, 2], [3, 4]]),
        ("# x,y\n1.5,2\n3,4\n", ["x", "y"], [[1.5, 2], [3, 4]]),
        ("x\ty\nr1\t1\t2\nr2\t3\t4\n", ["x", "y"], [[1, 2], [3, 4]]),
        ("x,x,\n1,2,3\n4,5,7\n", ["x", "x.1", "Unnamed: 2"], [[1, 2, 3], [4, 5, 7]]),
        ("x,Na\n1,2\n3,4\n", ["x", "Na"], [[1, 2], [3, 4]]),
        ("x,y\nNA,?\n1,2\n3\n5,6\n", ["x", "y"], [[np.nan] * 2, [1, 2], [3, np.nan], [5, 6]]),
        ("firm,x\nA,1\nB,2\nTotal,7\n", ["x"], [[1], [2], [7]]),
        ("x,y\n1,1\n2,2\n3,3\n", ["x", "y"], [[1, 1], [2, 2], [3, 3]]),
        ("x;y\n1.250;0,5\n2.500;1\n", ["x", "y"], [[1250, 0.5], [2500, 1]]),
        ("x;y\n1.250E+03;0,5\n2.500E+00;1\n", ["x", "y"], [[1250, 0.5], [2.5, 1]]),
        ("x,y\n1.250,5\n2.500,1\n", ["x", "y"], [[1.25, 5], [2.5, 1]]),
        ('x,y\n"1,250",5\n950,1\n', ["x", "y"], [[1250, 5], [950, 1]]),
    ],
)
def test_small_layouts(read, text, features, values):
    table = read(text)
    assert table.features == features
    np.testing.assert_array_equal(table.X, values)


@pytest.mark.parametrize(
    ("text", "message", "options", "first_row"),
    [
        ("x;y\n1.250;5\n2.500;1\n", "line 2.*'1.250'.*--decimal", {"decimal": ","}, [1250, 5]),
        ("x\ty\n1,250\t5\n2,500\t1\n", "line 2.*--decimal", {"decimal": ","}, [1.25, 5]),
        ("x;y\n1,250;0,5\n950;1\n", "line 2.*--decimal", {"decimal": ","}, [1.25, 0.5]),
        ("0,1\n5,2\n7,4\n", "line 1.*--header", {"header_line": 0}, [0, 1]),
        ("Na,town\n5,a\n7,b\n", "line 1.*--header", {"header_line": 1}, [5]),
        ("x,1.5\n5,2\n7,4\n", "line 1.*--header", {"header_line": 1}, [5, 2]),
        ("x\n1,5\n2,5\n", "line 2.*--delimiter", {"delimiter": ";"}, [1.5]),
        (
            "x,y\n1,2\n\n3,oops\n5,6\n",
            "line 4, column 'y': 'oops'.*--na",
            {"na": ("oops",)},
            [1, 2],
        ),
        ("n,x\na,bad\nb,2\nc,3\n", "line 2, column 'x': 'bad'", {"na": ("bad",)}, [np.nan]),
        ("x,y\n1,2\n3,inf\n5,6\n", "line 3, column 'y': 'inf'", {"na": ("inf",)}, [1, 2]),
    ],
)
def test_the_message_names_the_option_that_settles_it(read, text, message, options, first_row):
    with pytest.raises(ValueError, match=message):
        read(text)
    np.testing.assert_array_equal(read(text, **options).X[0], first_row)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("a,b\nc,d\n", "no column of numbers"),
        ("x,y\n1,2\n3,4,5\n6,7\n8,9\n", "line 3 has 3 cells"),
        ('x,note\n1,a\n2,b\n3,c\n4,d\n5,"open\n6,b\n7,c\n', "line 6 has a quotation mark"),
        (b"\x93NUMPY\x01\x00\x04\x00{(((", "header"),
        (b"PK\x03\x04 a workbook", "Save the table as CSV"),
        (lambda file: np.save(file, np.zeros((2, 2, 2))), "not a table"),
    ],
)
def test_what_is_no_table(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(text_file, "_BLOCK_BYTES", 4096)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 20_000)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(
    ("tail", "last"), [("1.5;2", [1.5, 2]), ("1,5;2", [1.5, 2]), ("3", [3, np.nan])]
)
def test_a_late_surprise_is_read_rightly(read, tail, last):
    table = read("id;x;y\n" + "".join(f"r{i};{i};7\n;;\n" for i in range(3000)) + f"z;{tail}\n")
    np.testing.assert_array_equal(table.X, [*([i, 7] for i in range(3000)), last])
    assert table.ids == [*(f"r{i}" for i in range(3000)), "z"]


@pytest.mark.usefixtures("small_batches")
def test_a_late_cell_can_overturn_the_decimal_mark(read):
    text = "x;y\n" + "1.250;7\n" * 3000 + "1.250,5;7\n"
    with pytest.raises(ValueError, match="--decimal"):
        read(text)
    assert read(text.replace("1.250,5", "0.5")).X[0, 0] == 1.25


def test_scan_takes_the_options_of_the_command(tmp_path):
    (tmp_path / "t.csv").write_text("0|1\n1.250|-9\n", encoding="utf-16")
    table = scan(tmp_path / "t.csv", na=-9, header=0, delimiter="|", decimal=",", encoding="utf-16")
    np.testing.assert_array_equal(table.read(0, 2), [[0, 1], [1250, np.nan]])


def test_cells_with_line_breaks_cross_blocks_and_lines_are_still_counted(read, monkeypatch):
    monkeypatch.setattr(text_file, "_BLOCK_BYTES", 50)
    ids = [f'a\n"{i}",\r\n\nb' for i in range(30)]
    text = pd.DataFrame({"id": ids, "x": 1.5}).to_csv(index=False)
    assert read(text).ids == ids
    with pytest.raises(ValueError, match="line 122, column 'x': 'oops'"):
        read(text + "z,oops\n")


def test_na_matches_numbers_however_they_are_written(read):
    table = read("x;y\n-200,0;1,5\n2;-200\n3;4\n", na=("-200",))
    np.testing.assert_array_equal(table.X, [[np.nan, 1.5], [2, np.nan], [3, 4]])


def test_columns_are_left_out_for_a_reason(read):
    rows = (
        f"{i},s{i % 2},C{i},{i % 3},2024-01-{i + 1:02},{20240101 + i},,{i if i < 5 else ''},"
        f"{'A/' if i % 2 else ''}{i},{i / 7},{i * i}"
        for i in range(30)
    )
    names = ",store_id,CUST_ID,acid,day,sold,blank,rare,ticket,pipe ID,amount_paid"
    table = read("\n".join([names, *rows]))
    assert table.features == ["acid", "pipe ID", "amount_paid"]
    assert table.ids[:2] == ["C0", "C1"]
    assert table.left_out == {
        **dict.fromkeys(["Unnamed: 0", "store_id", "CUST_ID"], "identifier"),
        **dict.fromkeys(["day", "sold"], "date or time"),
        "blank": "empty",
        "rare": "mostly empty",
        "ticket": "numbers mixed with text such as 'A/1'",
    }


@pytest.mark.parametrize("name", ["id", "ID", "CustomerID", "customerid", "user id", "index", "n"])
def test_identifiers(read, name):
    table = read(f"{name},x\n" + "".join(f"{i + 1},{i % 7}\n" for i in range(25)))
    assert table.features == ["x"]
    assert table.ids[0] == "1"


def test_serial_dates_are_known_by_their_heading_and_size(read):
    table = read("Joined,orders created,salary\n44201,7,44201\n44900,9,44900\n")
    assert table.features == ["orders created", "salary"]


def test_named_columns(read):
    text = 'id,"a,b",c,D\n1,2,3,4\n5,6,7,9\n'
    assert read(text, Request(columns=["a,b", "d,id"])).features == ["a,b", "D", "id"]
    assert read(text, Request(id="c", ignore=["D"])).features == ["a,b"]
    with pytest.raises(ValueError, match=re.escape("Did you mean 'a,b'?")):
        read(text, Request(truth="ab"))
    with pytest.raises(ValueError, match="both"):
        read(text, Request(columns=["c"], truth="c"))


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 8, name="key2"), pd.Index([9, 4, 6])])
def test_parquet_with_a_pandas_index(read, index):
    frame = pd.DataFrame(VALUES, columns=["income", "score"], index=index)
    frame["score"] = frame["score"].astype(str).astype("category")
    frame["day"] = pd.Timestamp("2024-01-31")
    frame["tags"] = [[1], [2, 3], []]
    table = read(frame.to_parquet)
    assert table.X.tolist() == VALUES
    assert table.ids == index.tolist()
    assert table.left_out["day"] == "date or time"


@pytest.mark.parametrize("dtype", ["<f4", ">f8", [("a", "f8"), ("b", "i4")]])
def test_npy(read, dtype):
    array = np.array([tuple(row) for row in VALUES], dtype=dtype, order="F")
    assert read(lambda file: np.save(file, array)).X.tolist() == VALUES
