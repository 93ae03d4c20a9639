import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxbench as jb
from jaxbench.tables import files
from jaxbench.tables.reader import Notation, read

CLEAN = "seed,method,loss\n0,café,1.5\n1,café,NA\n2,b,-1250.25\n3,b,0.002\n"


def workbook():
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        pd.DataFrame([["About"]]).to_excel(writer, sheet_name="notes", header=False, index=False)
        pd.read_csv(io.StringIO(CLEAN)).to_excel(writer, sheet_name="runs", startrow=2, startcol=1)
    return buffer.getvalue()


FORMS = {
    "comma": CLEAN,
    "tab": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'seed,method,loss\n0,café,"1,5"\n'
    '1,café,\n2,b,"-1.250,25"\n3,b,"0,002"\n',
    "thousands": CLEAN.replace("-1250.25", '"-1,250.25"'),
    "spaces": CLEAN.replace(",", "   "),
    "single spaces": CLEAN.replace(",", " "),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without bom": CLEAN.encode("utf-16-be"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "titles": "Results, May 2024\nSecond try,,\n\n" + CLEAN + "\nSource: our runs\n",
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "index": "".join(f"{k - 1 if k else ''},{line}\n" for k, line in enumerate(CLEAN.splitlines())),
    "question mark": CLEAN.replace("NA", "?"),
    "empty cell": CLEAN.replace("NA", ""),
    "stray spaces": CLEAN.replace(",", " , ")
    .replace("seed", " SEED")
    .replace("1 , café", "1 , CAFÉ"),
    "float seeds": CLEAN.replace(",c", ".0,c").replace(",b", ".0,b"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "unicode minus": CLEAN.replace("-", "−"),
    "xlsx": workbook(),
    "json": pd.read_csv(io.StringIO(CLEAN)).to_json(orient="records"),
    "json columns": pd.read_csv(io.StringIO(CLEAN)).to_json(),
    "json lines": pd.read_csv(io.StringIO(CLEAN)).to_json(orient="records", lines=True),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(write, form):
    table = read(write(FORMS[form]))
    assert len(table.columns) == 3
    assert table.column("seed").labels().tolist() == ["0", "1", "2", "3"]
    assert table.column("method").labels().tolist() == ["café", "café", "b", "b"]
    np.testing.assert_array_equal(
        table.numbers(table.column("loss")), [1.5, np.nan, -1250.25, 0.002]
    )


@settings(max_examples=300)
@given(st.data())
@pytest.mark.slow
def test_tables_round_trip(tmp_path_factory, data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    rng = np.random.default_rng(data.draw(st.integers(0, 10**6)))
    values = (rng.normal(size=(pick(3, 8, 30), pick(2, 3, 6))) * pick(1e-6, 1, 1e4)).round(
        pick(8, 10)
    )
    values[rng.integers(1, len(values)), 1] = pick(np.nan, 0.5)
    words = rng.choice(["Adélie", "two words", "a, b; c"], len(values))
    separator = pick(",", ";", "\t", "  ")
    frame = pd.DataFrame(values).add_prefix("Größe ")
    if has_words := pick(True, False):
        frame.insert(1, "kind", words)
    header = pick(True, False)
    text = frame.to_csv(
        sep=separator.replace("  ", "\t"),
        decimal=pick(".", ","),
        na_rep=pick("NA", "?") if separator == "  " else pick("NA", "?", ""),
        index=header and separator != "  " and pick(True, False),
        header=header,
        lineterminator="\n",
    )
    text = text.replace("\t", "   ") if separator == "  " else text
    text = pick("", "Results\n\n") + text.replace("\n", pick("\n", "\r\n", "\n\n"))
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    path.write_bytes(text.encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252")))
    table = read(path)
    assert [c.name for c in table.columns] == (
        list(frame) if header else list(map(str, range(frame.shape[1])))
    )
    numeric = [table.numbers(column) for column in table.columns if column.is_numeric]
    np.testing.assert_array_equal(np.transpose(numeric), values)
    assert not has_words or table.columns[1].labels().tolist() == words.tolist()


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("0,91\n0,92\n", None, [0.91, 0.92]),
        ("loss\n0,91\n0,92\n", None, [0.91, 0.92]),
        ("1,85\n2,87\n", ",", [1.85, 2.87]),
        ("1,85\n2,87\n", ".", [85, 87]),
        ("a\tb\n1\t1,234\n2\t2,500\n", ".", [1234, 2500]),
        ("a;b\n1;1,234\n2;2,500\n", None, [1.234, 2.5]),
        ("a,b\n1,91%\n2,92.5%\n", None, [91, 92.5]),
        ("# a b\n1 2.5\n3 4.5\n", None, [2.5, 4.5]),
        ('a,b\n"x\ny",2.5\nz,4.5\n', None, [2.5, 4.5]),
        ('"a","b"\n"1",7,2.5\n"2",8,4.5\n', None, [2.5, 4.5]),
        ("seed,0.1,0.2\n0,5.5,6.5\n1,7.5,8.5\n", None, [6.5, 8.5]),
        ("a,b\n(s),(kg)\n1,2.5\n3,4.5\n", None, [2.5, 4.5]),
        ("a,b\n1,85\n2,87\n", None, [85, 87]),
        ("0,1,2,7\n1,5,6,8\n", None, [7, 8]),
        (" 1.0  2.5\n-1.0 -2.5\n 3.0  4.5\n", None, [2.5, -2.5, 4.5]),
        ("x   y\nrun 5   0,5\nrun 6   0,7\n", None, [0.5, 0.7]),
        ("a;b\n1;1,5×10⁻³\n2;2 500,5\n", None, [0.0015, 2500.5]),
        ("a,b\n1,-$5\n2,$-7.50\n", None, [-5, -7.5]),
        ('{"a": [1, 2], "b": [3, 4], "config": {"widths": [8, 8]}}', None, [3, 4]),
    ],
)
def test_the_last_column_of_awkward_files(write, text, decimal, expected):
    table = read(write(text), Notation(decimal))
    assert table.numbers(table.columns[-1]).tolist() == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1,85\n2,87\n", "two columns or one number"),
        ("a\tb\n1\t1,234\n2\t2,500\n", "decimal or a thousands comma"),
        ("a,b\n1,0,5\n2,0,7\n", "2 names but the rows have 3"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3: 2 cells"),
        ("a,b\n1,failed\n2,0.5\n3,0.6\n", "line 2, column 'b': 'failed'"),
        ("a,b\n1,0.5\n2,60%\n3,0.6\n", "percentage"),
        ("0,a;1;b,2.5\n1,a;2;b,3.5\n", "--separator to ';' or ','"),
        ("a,b\n1,2⁵\n2,2\n3,4\n", "'2⁵' is not a number"),
        ("a,b\n1,5 kg\n2,700 g\n", "'5 kg' is text.*one unit"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
        ('[{"a": 1}, {"a"', "cut short"),
        (b"PK\x03\x04 broken", "xlsx"),
        (b"\x89PNG\0\0\0\x81", "not a text file"),
        (",".join(["1.5"] * 2001), "limit is 2,000"),
    ],
    ids=range(15),
)
def test_what_is_ambiguous_or_broken_is_named(write, text, words):
    def last_column():
        table = read(write(text))
        return table.numbers(table.columns[-1])

    with pytest.raises(jb.InputError, match=words):
        last_column()


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(jb.InputError, match="limit is 1 GB"):
        read(tmp_path / "huge.csv")


def test_a_separator_that_is_given_settles_it(write):
    path = write("0,a;1;b,2.5\n1,a;2;b,3.5\n")
    assert read(path, Notation(separator=",")).column(-1).numbers.tolist() == [2.5, 3.5]
    assert read(path, Notation(separator=";")).column(1).numbers.tolist() == [1, 2]


def test_a_table_of_words_is_not_split_at_the_numbers_inside_them(write):
    table = read(write("age,b\n20 to 30,y\n30 to 40,w\n"))
    assert table.column("age").distinct() == ["20 to 30", "30 to 40"]


@pytest.mark.parametrize("form", FORMS)
def test_the_path_for_large_files_reads_the_same(write, form, monkeypatch):
    monkeypatch.setattr("jaxbench.tables.delimited.LARGE", 0)
    test_every_form_reads_as_the_clean_file(write, form)


def test_a_large_file_keeps_its_lines_and_notes(write, monkeypatch):
    path = write("Title\na,b,c\n1,2,3\n\n4,5,6\n7,8,9\n\nSource: ours,,\n\n")
    small = read(path)
    monkeypatch.setattr("jaxbench.tables.delimited.LARGE", 0)
    monkeypatch.setattr("jaxbench.tables.delimited._tidied", None)
    large = read(path)
    assert large.lines.tolist() == small.lines.tolist() == [3, 5, 6]
    assert large.notes == small.notes == ["data.csv: line 1, 8 was read as a title or note."]


@pytest.mark.parametrize("blank", ["", '""'])
@pytest.mark.parametrize("large", [1_000_000, 0])
def test_a_last_run_without_a_score_is_no_footnote(write, monkeypatch, large, blank):
    monkeypatch.setattr("jaxbench.tables.delimited.LARGE", large)
    table = read(write(f"method,loss\nold,1.5\nnew,2.5\nnew,{blank}\n"))
    assert table.lines.tolist() == [2, 3, 4]
    assert not table.notes
