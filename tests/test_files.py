import bz2
import csv
import dataclasses
import gzip
import io
import json
import subprocess
import sys
from datetime import UTC, date, datetime

import polars as pl
import pytest
import xlsxwriter

import bayes_nb as bnb
from bayes_nb.data.table import as_table
from bayes_nb.files import (
    FileSchema,
    ReadOptions,
    atomic_write,
    read_batches,
    read_table,
    write_batches,
)

CLEAN = """code,town,height,day,ok,label
01,Zürich,1.5,2024-01-15,true,NA
02,"Köln, Süd",,2024-02-03,false,None
10,Düsseldorf,-1200.25,2024-03-25,true,1
"""
EUROPEAN = """code;town;height;day;ok;label
01;Zürich;1,5;15.01.2024;TRUE;NA
02;Köln, Süd;;03.02.2024;FALSE;None
10;Düsseldorf;-1.200,25;25.03.2024;TRUE;1
"""
TABLE = pl.DataFrame(
    {
        "code": ["01", "02", "10"],
        "town": ["Zürich", "Köln, Süd", "Düsseldorf"],
        "height": [1.5, None, -1200.25],
        "day": [datetime(2024, 1, 15), datetime(2024, 2, 3), datetime(2024, 3, 25)],
        "ok": [True, False, True],
        "label": ["NA", "None", "1"],
    }
)
VARIANTS = {
    "clean": CLEAN,
    "european": EUROPEAN,
    "tabs": EUROPEAN.replace(";", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "separate accents": CLEAN.replace("ü", "u\u0308"),
    "windows lines": CLEAN.replace("\n", "\r\n"),
    "blank rows": CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "title": "Survey of 2024\n\n" + EUROPEAN,
    "remarks": EUROPEAN + "\nSource: our survey, of 2024;;;;;\n\nDo not cite;;;;;\n",
    "padded title": "Survey,,,,,\n" + CLEAN,
    "comment": "# made, as usual, by, hand\n" + CLEAN,
    "spaces": EUROPEAN.replace(";", " ; "),
    "all quoted": '"' + EUROPEAN.replace(";", '"; "').replace("\n", '"\n"')[:-1],
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separator in the header": CLEAN.replace("\n", ",\n", 1),
    **{f"missing as {mark}": CLEAN.replace(",,", f",{mark},") for mark in ("NA", "?", "-", "#DIV/0!")},
}


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="it's [a]* file.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


def read_file(path, labels=(), **options):
    return read_table(path, ReadOptions(**options), labels)


def read_with_schema(path, training_schema, columns, notes=None, **options):
    notify = ([] if notes is None else notes).append
    return pl.concat(
        read_batches(path, ReadOptions(**options), training_schema, columns, rows=2, notify=notify)
    )


def are_equal(left, right):
    return left.schema == right.schema and left.rows() == right.rows()


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_gives_the_clean_table_at_fit_and_at_predict(write_file, variant):
    _, training_schema = read_file(write_file(CLEAN), ["label"])
    path = write_file(VARIANTS[variant])
    assert are_equal(read_file(path, ["label"])[0], TABLE)
    assert are_equal(read_with_schema(path, training_schema, TABLE.columns), TABLE)


@pytest.mark.parametrize(
    ("content", "option", "value"),
    [
        (EUROPEAN.encode("cp1252"), "encoding", "cp1252"),
        (CLEAN.encode("utf-16"), "encoding", "utf-16"),
        (CLEAN.encode("utf-16-le"), "encoding", "utf-16-le"),
        ("'" + EUROPEAN.replace(";", "','").replace("\n", "'\n'")[:-1], "quote_mark", "'"),
    ],
    ids=["cp1252", "utf-16", "utf-16 without a byte order mark", "single quotes"],
)
def test_other_encodings_and_quotes_need_the_option_that_the_error_names(write_file, content, option, value):
    _, training_schema = read_file(write_file(CLEAN), ["label"])
    path = write_file(content)
    with pytest.raises(ValueError, match="--" + option.replace("_", "-")):
        read_file(path, ["label"])
    assert are_equal(read_file(path, ["label"], **{option: value})[0], TABLE)
    assert are_equal(read_with_schema(path, training_schema, TABLE.columns, **{option: value}), TABLE)


@pytest.mark.parametrize(
    ("name", "separator", "prefix", "suffix"),
    [
        ("a.csv", ";", "Survey, 2024\n\n", ""),
        ("a.csv", ";", "", "\nSource: our survey, of 2024\n"),
        ("a.txt", "\t", "Survey of 2024\n\n", ""),
        ("a.txt", " ", "Our survey\n\n", ""),
    ],
    ids=["title", "remarks", "tabs", "spaces"],
)
def test_a_short_file_with_irregular_lines_needs_the_separator_option(
    write_file, name, separator, prefix, suffix
):
    content = EUROPEAN.replace("Köln, Süd", '"Köln, Süd"').replace(";;", ";NA;").replace(";", separator)
    path = write_file(prefix + content + suffix, name)
    with pytest.raises(ValueError, match="--separator"):
        read_file(path, ["label"])
    assert are_equal(read_file(path, ["label"], separator=separator)[0], TABLE)
    long_content = content + content.partition("\n")[2] * 9
    assert are_equal(
        read_file(write_file(prefix + long_content + suffix, name), ["label"])[0], pl.concat([TABLE] * 10)
    )


def test_a_semicolon_takes_precedence_over_a_decimal_comma(write_file):
    assert read_file(write_file("1,5;2,5\n3,5;4,5\n"), header=False)[0].rows() == [(1.5, 2.5), (3.5, 4.5)]


@pytest.mark.parametrize("text", ["£20", "Très"])
def test_a_legacy_encoding_is_never_guessed(write_file, text):
    path = write_file(f"answer,x\n{text},1\n".encode("cp1252"))
    with pytest.raises(ValueError, match=r"not text in UTF-8\. Give its --encoding"):
        read_file(path)
    assert read_file(path, encoding="cp1252")[0].rows() == [(text, 1)]


def test_a_byte_order_mark_is_not_part_of_a_name_under_a_stated_encoding(write_file):
    assert are_equal(read_file(write_file(CLEAN.encode("utf-8-sig")), ["label"], encoding="UTF8")[0], TABLE)


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
def test_punctuation_in_prose_is_not_taken_for_the_separator(write_file, separator):
    texts = ['He said, "no", and left', "It's 'fine' now; or | not", "Two\nlines, 'a', 'b', here", "Short"]
    content = io.StringIO()
    csv.writer(content, delimiter=separator).writerows([["text", "n"], *zip(texts, range(4), strict=True)])
    assert read_file(write_file(content.getvalue(), "a.txt"))[0]["text"].to_list() == texts


def test_gzip_parquet_and_xlsx_give_the_clean_table(write_file, tmp_path):
    _, training_schema = read_file(write_file(CLEAN), ["label"])
    stored = io.BytesIO()
    TABLE.cast({"day": pl.Date}).write_parquet(stored)
    for path in (
        write_file(gzip.compress(CLEAN.encode()), "a.csv.gz"),
        write_file(stored.getvalue(), "[a]*.parquet"),
        write_workbook(tmp_path / "[a].xlsx", data=[["Survey"], [], TABLE.columns, *TABLE.rows()]),
    ):
        assert are_equal(read_file(path, ["label"])[0], TABLE)
        assert are_equal(read_with_schema(path, training_schema, TABLE.columns), TABLE)


def test_the_first_visible_sheet_is_read_without_its_remarks(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        hidden = book.add_worksheet("lookup")
        hidden.write_column("A1", ["code", 7, 8])
        sheet = book.add_worksheet("data")
        for index, row in enumerate([["x", "label"], [1, "a"], [2, "b"], [], ["Source: clinic"], ["Draft"]]):
            sheet.write_row(index, 0, row)
        sheet.activate()
        hidden.hide()
    table, schema = read_file(path, ["label"])
    assert table.rows() == [(1, "a"), (2, "b")]
    assert "Sheet 'data' was read" in schema.notes[0]
    assert "Line 5 was skipped as a remark below the table: 'Source: clinic'" in schema.notes[1]
    assert read_file(path, sheet="lookup")[0].rows() == [(7,), (8,)]


@pytest.mark.parametrize(
    ("ending", "options", "expected"),
    [
        ("\nc,\nd,4\n", {}, [("c", None), ("d", 4)]),
        ("c,\n", {}, [("c", None)]),
        ("\n,3\n", {}, [(None, 3)]),
        ("\nc,\n", {"all_rows": True}, [("c", None)]),
        ("\n" + "c,\n" * 11, {}, [("c", None)] * 11),
    ],
    ids=["data follows", "no blank row", "a number", "all rows", "too many"],
)
def test_sparse_rows_are_not_taken_for_remarks(write_file, ending, options, expected):
    assert read_file(write_file("name,x\na,1\nb,2\n" + ending), **options)[0].rows() == [
        ("a", 1),
        ("b", 2),
        *expected,
    ]


def test_merged_cells_fill_their_rows_or_are_named(write_file, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("B1:D1", "Survey")
        sheet.write_row("B2", ["label", "x", "dose"])
        sheet.merge_range("B3:B4", "ill")
        sheet.merge_range("B5:B6", "well")
        sheet.write_column("C3", [1, 2, 3])
        sheet.write_formula("C6", "=1/0", value="#DIV/0!")
        sheet.merge_range("D3:D6", 2.5)
    table, schema = read_file(path, ["label"])
    assert table.rows() == [("ill", 1, 2.5), ("ill", 2, 2.5), ("well", 3, 2.5), ("well", None, 2.5)]
    assert "'#DIV/0!' was read as missing" in schema.notes[-1]
    with pytest.raises(ValueError, match="merged cells"):
        read_file(write_file("label,x\nill,1\n,2\nwell,3\n,4\n"), ["label"])
    assert len(read_file(write_file("label,x\nill,1\n,2\nill,3\n,4\n,5\nwell,6\n"), ["label"])[0]) == 6


def test_workbooks_keep_merged_durations_and_large_numbers(tmp_path):
    seconds = [60, 83.45, 400_000]
    masses = [1e22, 2.5e22, 7e30]
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        formats = ["mm:ss.00", "mm:ss.00", "[h]:mm"]
        sheet.write_row("A1", ["lap", "mass"])
        for top, lap, mass, number_format in zip([1, 3, 5], seconds, masses, formats, strict=True):
            sheet.merge_range(
                top, 0, top + 1, 0, lap / 86_400, book.add_format({"num_format": number_format})
            )
            sheet.merge_range(top, 1, top + 1, 1, mass)
    table = read_file(path)[0]
    assert table["mass"].to_list() == masses
    statistics = bnb.NaiveBayes().fit(table, ["a", "b", "c"]).fit_.statistics
    assert statistics.transforms.transform_table(as_table(table)).to_matrix(None)[:, 0].tolist() == seconds


def test_serial_dates_are_named_and_then_read(write_file):
    dates, training_schema = read_file(write_file("day,x\n2024-01-01,1\n2023-03-15 18:00,2\n"))
    path = write_file("day,x\n45292,1\n45000.75,2\n", "serial.csv")
    assert "'day'" in (note := read_file(path)[1].notes[0]) and "--serial-date" in note
    with pytest.raises(ValueError, match="--serial-date"):
        read_with_schema(path, training_schema, ["day", "x"])
    table, serial_schema = read_file(path, serial_date=("day",))
    assert are_equal(table, dates) and not serial_schema.notes
    assert are_equal(read_with_schema(path, training_schema, ["day", "x"], serial_date=("Day",)), dates)
    assert are_equal(read_with_schema(path, serial_schema, ["day", "x"]), dates)
    assert are_equal(
        read_with_schema(write_file("day,x\n2024-01-01,1\n45000.75,2\n"), serial_schema, ["day", "x"]), dates
    )


def test_workbooks_keep_every_digit_and_name_their_sheets(tmp_path):
    rows = [["x", "y"], [1.23456789e-12, "1,5"], [3, "2.000"], [0.1, 1.234]]
    path = write_workbook(tmp_path / "a.xlsx", about=[["day"], [date(2024, 1, 2)]], data=rows)
    assert "['about', 'data']" in read_file(path)[1].notes[0]
    assert read_file(path, sheet="data", decimal=",")[0].rows() == [
        (1.23456789e-12, 1.5),
        (3, 2000),
        (0.1, 1.234),
    ]
    with pytest.raises(ValueError, match="--sheet takes one of"):
        read_file(path, sheet="other")


def test_ambiguous_numbers_stored_as_text_in_a_workbook_need_the_decimal_option(tmp_path):
    path = write_workbook(
        tmp_path / "a.xlsx", data=[["x", "income"], [1.234, 950], [2.5, "1.630"], [3, "12.400"]]
    )
    with pytest.raises(ValueError, match=r"Line 3, column 2 holds '1\.630'.*--decimal"):
        read_file(path)
    assert read_file(path, decimal=",")[0].rows() == [(1.234, 950), (2.5, 1630), (3, 12_400)]
    assert read_file(path, decimal=".")[0]["income"].to_list() == [950, 1.63, 12.4]
    path = write_workbook(tmp_path / "b.xlsx", data=[["x", "ratio"], [1.234, "0.512"], [2.345, "1.630"]])
    assert read_file(path)[0].rows() == [(1.234, 0.512), (2.345, 1.63)]


@pytest.mark.parametrize(
    ("content", "message", "option", "values"),
    [
        ("1,a\n2,b\n", "Line 1 .*--no-header", {"header": False}, [1, 2]),
        ("ham\thi\nspam\twin\nham\tbye\n", "'ham'.*--no-header", {"header": False}, ["ham", "spam", "ham"]),
        ("2020,2021\n1,2\n", "--header", {"header": True}, [1]),
        ("x y\n1,5 2,5\n2 3\n", "--separator", {"separator": " "}, [1.5, 2]),
        ("x;y\n1,234;a\n5;b\n", "Line 2, column 'x' .*--decimal", {"decimal": ","}, [1.234, 5]),
        ("x;y\n1.234;a\n5;b\n", "--decimal", {"decimal": ","}, [1234, 5]),
        ("x,y\n01/02/2024,a\n", "--date-format", {"date_format": "%d/%m/%Y"}, [datetime(2024, 2, 1)]),
        ("x\n1\n2\nabsent\n", "Line 4, column 'x' holds 'absent'", {"missing": ("absent",)}, [1, 2, None]),
        ("x\n1\n2\n3+\n", "--text", {"text": ("x",)}, ["1", "2", "3+"]),
        ('x,y\n"a,1\nb,2\n', "Line 2 .*--no-quotes", {"quotes": False}, ['"a', "b"]),
        ("By,me\nx,y,z\n1,2,3\n4,5,6\n", "Line 2 has 3 .*--skip-rows", {"skip_rows": 1}, [1, 4]),
    ],
)
def test_an_ambiguous_file_raises_an_error_that_names_the_option(
    write_file, content, message, option, values
):
    with pytest.raises(ValueError, match=message):
        read_file(write_file(content))
    assert read_file(write_file(content), **option)[0].to_series().to_list() == values


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "a.csv", "Line 3 has 2 cells"),
        ('a,b\n1,"x\ny"\n\n2,y,\n3,z\n', "a.csv", "Line 5 has 3 cells"),
        ("a,b\nr,1,2\nr,3,4\n", "a.csv", "Line 2 has 3 cells"),
        ("@relation x\n", "a.arff", "is Weka's ARFF"),
        (b"PAR1\x15\0\0\xff\0" * 9, "a.csv", "is not text"),
        (CLEAN, "a.sav", "not readable SPSS"),
        (CLEAN, "a.jsonl", "not readable JSON"),
        ("", "a.csv", "no rows"),
        ("a,b\n", "a.csv", "no rows"),
        (bytes(range(256)), "a.csv", "--encoding"),
        (CLEAN, "a.parquet", "not readable Parquet"),
        (CLEAN, "a.xlsx", "not a readable workbook"),
        (gzip.compress(CLEAN.encode())[:-12], "a.csv.gz", "damaged"),
        (bz2.compress(CLEAN.encode()).replace(b"1AY", b"xxx"), "a.csv.bz2", "damaged"),
        ("a\tlabel\n1\tx\n", "a.xls", "plain text.*rename"),
        ("", "a.xlsb", "binary format"),
        ('{"label": {"0": "x", "1": "y"}}', "a.json", "one object.*orient='records'"),
        ('{"columns": ["label"], "data": [["x"]]}', "a.json", "one object"),
        ('{"label": "x"}\n\n{"label": y}\n', "a.jsonl", "line 3 column 11"),
        ('[{"label": NaN}]', "a.json", "holds NaN"),
        ("id,p,q,r\nx,1,2,3\nlabel,a,b,a\n", "a.csv", "'label' is in the first column.*transpose"),
        ("label" + ",a,b" * 8 + "\nx" + ",1,2" * 8, "a.csv", "'a' occurs repeatedly.*transpose"),
        ("a,lable\n1,x\n", "a.csv", "no column 'label'. Its columns are 'a', 'lable'"),
    ],
)
def test_a_malformed_file_is_rejected(write_file, content, name, message):
    with pytest.raises(ValueError, match=message):
        read_file(write_file(content, name), ["label"])


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (VARIANTS["padded title"], "Line 1 was skipped as a title: 'Survey'"),
        (VARIANTS["blank rows"], "Blank rows were skipped: 12"),
        (VARIANTS["missing as ?"], "'?' was read as missing in 'height'"),
        (VARIANTS["trailing separators"], "dropped: column_7"),
        (VARIANTS["remarks"], "Line 8 was skipped as a remark below the table: 'Do not cite'"),
        ("x,x\n1,2\n", "was renamed to 'x_2'"),
        ("x,y\na,1\nTotal,1\n", "Line 3 looks like a row of totals"),
        ("x,y\nTotal,3\na,1\nb,2\n", "Line 2 looks like a row of totals"),
        ("x,y\na,1\na Total,1\nb,2\nSubtotal,2\nc,4\n", "2 such rows, down to line 5"),
        ('x\ty\na\t"one\nb\ttwo"\n', "several lines, first on line 2"),
    ],
)
def test_notes_report_skipped_rows_and_assumptions(write_file, content, note):
    assert note in " ".join(read_file(write_file(content))[1].notes)


def test_unbalanced_quotes_in_a_tab_separated_file_merge_no_rows(write_file):
    path = write_file('ham\t"Hi, you\nspam\t"Win", now\nham\tok, bye"\n', "a.tsv")
    with pytest.raises(ValueError, match=r"Line 1 .*--no-quotes"):
        read_file(path, header=False)
    table, _ = read_file(path, header=False, quotes=False)
    assert table["column_2"].to_list() == ['"Hi, you', '"Win", now', 'ok, bye"']


def test_cells_are_those_that_were_written_and_errors_count_physical_lines(write_file, rng):
    rows = rng.choice(["a", "é", "e,f", "g\n\nh", 'i"j'], (9000, 3)).tolist()
    content = io.StringIO()
    csv.writer(content, lineterminator="\n").writerows([["x", "y", "z"], *rows])
    assert list(map(list, read_file(write_file(content.getvalue()))[0].rows())) == rows
    with pytest.raises(ValueError, match=f"Line {content.getvalue().count('\n') + 1} has 2 cells"):
        read_file(write_file(content.getvalue() + "a,b\n"))


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("content", ['[{"x": 1},\n{"x": 2}]', '\ufeff{"x": 1}\n{"x": 2}\n'])
def test_json_records_are_read_under_either_name(write_file, content, name):
    assert read_file(write_file(content, name))[0].rows() == [(1,), (2,)]


def test_the_last_row_affects_the_inferred_types(write_file):
    content = "x,y,day\n" + "1,plain,01/02/2024\n" * 20_000 + "1.5,Düsseldorf Süd,01/13/2024\n"
    with pytest.raises(ValueError, match="--encoding"):
        read_file(write_file(content.encode("cp1252")))
    table, _ = read_file(write_file(content))
    assert table.row(-1) == (1.5, "Düsseldorf Süd", datetime(2024, 1, 13))
    assert table["day"][0] == datetime(2024, 1, 2)


def test_infinity_is_rejected_unless_it_marks_a_missing_value(write_file):
    path = write_file("ratio,label\n1.5,a\ninf,b\n")
    with pytest.raises(ValueError, match=r"Line 3, column 'ratio' holds 'inf'.*--missing"):
        read_table(path, ReadOptions())
    assert read_table(path, ReadOptions(missing=("inf",)))[0]["ratio"].to_list() == [1.5, None]


def test_missing_markers_can_be_replaced(write_file):
    path = write_file("country,x\nNA,-999.0\nNone,2\n")
    assert read_file(path)[0].rows() == [(None, -999), ("None", 2)]
    assert read_file(path, missing=("-999",))[0].rows() == [("NA", None), ("None", 2)]


def test_padded_digits_are_text_unless_declared_numbers(write_file):
    path = write_file("a,b\n007,12345678901234567\n")
    assert read_file(path)[0].row(0) == ("007", "12345678901234567")
    assert read_file(path, number=("a",))[0]["a"][0] == 7


def test_times_with_an_offset_become_utc(write_file):
    path = write_file("at,x\n2024-01-02T10:00:00+02:00,1\n2024-01-02 09:30,2\n")
    with pytest.raises(ValueError, match=r"Line 3, column 'at' has no time zone.*\+02:00.*--time-zone"):
        read_file(path)
    table, _ = read_file(path, time_zone="UTC")
    assert table["at"].to_list() == [
        datetime(2024, 1, 2, 8, tzinfo=UTC),
        datetime(2024, 1, 2, 9, 30, tzinfo=UTC),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Mar 5, 2024, 1:15:25 PM",
        "Mar 5, 2024, 1:15:25\u202fPM",
        "March 5, 2024 at 1:15:25 p.m.",
        "Tuesday, March 5th, 2024 13:15:25",
        "Tue, 05 Mar 2024 13:15:25 GMT",
        "Tue, 05 Mar 2024 14:15:25 +0100",
        "5th of MARCH 2024 1:15:25pm",
        "05-Mar-2024 13:15:25",
        "2024/03/05 2:15:25 PM GMT+01:00",
        "2024-03-05 13:15:25 UTC",
    ],
)
def test_dates_in_words_are_dates(write_file, text):
    table, _ = read_file(write_file(f'at,x\n"{text}",1\n'))
    zone = UTC if any(marker in text for marker in ("GMT", "UTC", "+")) else None
    assert table["at"].to_list() == [datetime(2024, 3, 5, 13, 15, 25, tzinfo=zone)]


def test_every_month_name_and_hour_is_read(write_file):
    times = [datetime(2024, 1 + hour % 12, 13, hour, 5) for hour in range(24)]
    for date_format in ("%B %d, %Y %I:%M %p", "%a %d %b %Y %H:%M", "%m/%d/%Y, %I:%M %p"):
        content = "at,x\n" + "".join(f'"{time:{date_format}}",1\n' for time in times)
        assert read_file(write_file(content))[0]["at"].to_list() == times


def test_prose_that_starts_with_a_date_stays_text(write_file):
    assert read_file(write_file("note,x\nMay 5 2024 was wet,1\nMay 6 2024 was dry,2\n"))[1].kinds == (
        "text",
        "number",
    )


def test_a_column_is_read_at_predict_as_at_fit(write_file):
    _, training_schema = read_file(
        write_file("code,x,day,label\nA1,1,25/01/2024,a\n01,2,26/01/2024,b\n"), ["label"]
    )
    training_schema = FileSchema(**json.loads(json.dumps(dataclasses.asdict(training_schema))))
    new = write_file("DAY;extra;X;Code\n01/02/2024;z;7;01\n\n01/02/2024;z;8;2\n02/02/2024;z;2,5;3\n")
    notes = []
    table = read_with_schema(new, training_schema, ["code", "x", "day"], notes)
    assert table.rows() == [
        ("01", 7, datetime(2024, 2, 1)),
        ("2", 8, datetime(2024, 2, 1)),
        ("3", 2.5, datetime(2024, 2, 2)),
    ]
    assert notes == ["Blank rows were skipped: 1, the first on line 3."]
    with pytest.raises(ValueError, match="Line 5, column 'x' holds 'lots'"):
        read_with_schema(write_file("x,y\n1,a\n2,a\n3,a\nlots,a\n"), training_schema, ["x"])
    with pytest.raises(ValueError, match="no column 'code'"):
        read_with_schema(write_file("x,y\n1,a\n"), training_schema, ["code", "x"])


def test_headerless_files_are_matched_by_position_with_or_without_the_target(write_file):
    _, training_schema = read_file(write_file("a,1,x\nb,2,y\n"), ["column_1"], header=False)
    for content in ("a,5,z\n", "5,z\n"):
        assert read_with_schema(write_file(content), training_schema, ["column_2", "column_3"]).rows() == [
            (5, "z")
        ]
    with pytest.raises(ValueError, match="4 columns and no header"):
        read_with_schema(write_file("a,5,z,z\n"), training_schema, ["column_2"])


def test_without_a_layout_the_caller_gives_the_kinds(write_file):
    path = write_file("a,b\n1,01\n")
    assert read_with_schema(path, None, {"a": "text", "b": "number"}).rows() == [("1", 1)]
    with pytest.raises(TypeError, match="must map"):
        read_with_schema(path, None, ["a"])


def test_batches_are_yielded_before_the_end_of_the_file(write_file):
    path = write_file("x,y\n" + "1,a\n" * 5000 + "2\n")
    batches = read_batches(path, ReadOptions(), None, {"x": "number"}, rows=2000)
    assert [len(next(batches)), len(next(batches))] == [2000, 2000]
    with pytest.raises(ValueError, match="Line 5002"):
        next(batches)


def test_a_quoted_empty_cell_is_a_row_in_a_single_column(write_file):
    assert read_with_schema(write_file('t\na\n""\n"b, c"\n'), None, {"t": "text"})["t"].to_list() == [
        "a",
        None,
        "b, c",
    ]


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    unsafe = ["=1+1", "+A1", "-1+2", "@SUM(A1)", " =1"]
    safe = ["-1", "+1.5e3", "-", "a=b", "a;-1", 'say "hi",\nyou']
    frame = pl.DataFrame({"=head": [*unsafe, "a;=1", *safe]}, {"=head": pl.Categorical}).with_columns(n=-1.5)
    write_batches([frame[:2], frame[2:]], tmp_path / "out.csv", [])
    with (tmp_path / "out.csv").open(newline="") as written:
        text, numbers = zip(*csv.reader(written), strict=True)
    assert text == ("'=head", *(f"'{cell}" for cell in unsafe), "a;'=1", *safe)
    assert set(numbers[1:]) == {"-1.5"}


def test_parquet_is_written_unchanged(tmp_path):
    frame = TABLE.with_columns(label=pl.lit("=1+1"))
    write_batches([frame[:1], frame[1:]], tmp_path / "out.parquet", [])
    assert are_equal(pl.read_parquet(tmp_path / "out.parquet"), frame)


@pytest.mark.parametrize(("is_terminal", "expected"), [(False, "\x1b[2Jé"), (True, r"\x1b[2Jé")])
def test_standard_output_escapes_controls_only_for_a_terminal(capsys, monkeypatch, is_terminal, expected):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    write_batches([pl.DataFrame({"a": ["\x1b[2Jé", None], "b": [1, 2]})], None, [])
    assert capsys.readouterr().out == f"a,b\n{expected},1\n,2\n"


def test_no_output_replaces_an_input(write_file, tmp_path):
    source = write_file(CLEAN, "in.csv")
    (tmp_path / "soft.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    for name in ("in.csv", "soft.csv", "hard.csv", f"../{tmp_path.name}/in.csv"):
        with pytest.raises(ValueError, match="would replace"):
            write_batches([TABLE], tmp_path / name, [source])
    assert source.read_bytes() == CLEAN.encode()


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(write_file, tmp_path, name):
    def generate_frames():
        yield TABLE
        raise KeyboardInterrupt

    path = write_file("old", name)
    with pytest.raises(KeyboardInterrupt):
        write_batches(generate_frames(), path, [])
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_an_atomic_write_keeps_links_and_permissions(write_file, tmp_path):
    path = write_file("old", "model")
    link = tmp_path / "link"
    path.chmod(0o600)
    link.symlink_to(path)
    with atomic_write(link) as output:
        output.write(b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o600, True)


def test_atomic_writes_load_no_table_library():
    code = "import sys, bayes_nb.files.atomic; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
