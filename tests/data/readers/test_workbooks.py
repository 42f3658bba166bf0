import datetime
import tracemalloc

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

import sysidreg as sr
from sysidreg.data.readers import workbook

K = range(60)
ROWS = [(k, 2.125 if k // 7 % 2 else 1.375, k / 8) for k in K]


@pytest.fixture
def read(tmp_path):
    def read(rows, names=("time", "u", "y"), change=None, **options):
        book = openpyxl.Workbook()
        for row in [names, *rows]:
            book.active.append(row)
        if change:
            change(book)
        book.save(tmp_path / "rig.xlsx")
        return sr.iddata.read(tmp_path / "rig.xlsx", **options)

    return read


def assert_clean(data, Ts=1):
    assert data.Ts == Ts
    assert_array_equal(np.c_[data.u, data.y], np.array(ROWS)[:, 1:])


@pytest.mark.parametrize("column", [1, 2])
def test_a_number_stays_that_number_beside_text_with_decimal_commas(read, column):
    rows = [list(row) for row in ROWS]
    for row in rows[::2]:
        row[2] = str(row[2]).replace(".", ",")
        row[column] = str(row[column]).replace(".", ",")
    assert_clean(read(rows))


START = datetime.datetime(2024, 3, 4, 20)


@pytest.mark.parametrize("stamp", [lambda t: t, lambda t: START + t, lambda t: (START + t).time()])
def test_durations_dates_and_times_of_day_pass_a_day(read, stamp):
    assert_clean(read((stamp(datetime.timedelta(hours=k)), u, y) for k, u, y in ROWS), 3600)


def test_a_duration_that_is_formatted_as_a_time_of_day(read):
    def formatted(book):
        for cell in book.active["A"]:
            cell.number_format = "hh:mm:ss"

    assert_clean(read([(k / 24, u, y) for k, u, y in ROWS], change=formatted), 3600)


def test_a_date_beside_the_time_of_day(read):
    stamps = [START + datetime.timedelta(hours=13 * k) for k in K]
    rows = [(stamp.date(), stamp.time(), u, y) for stamp, (_, u, y) in zip(stamps, ROWS, strict=True)]
    assert_clean(read(rows, ("Date", "Time", "u", "y")), 13 * 3600)


def test_a_hidden_sheet_is_read_only_by_its_name(read):
    def hide(book):
        old = book.create_sheet("old", 0)
        for row in [("time", "u", "y"), *((2 * k, u, y) for k, u, y in ROWS)]:
            old.append(row)
        old.sheet_state = "hidden"

    assert_clean(read(ROWS, change=hide))
    assert_clean(read(ROWS, change=hide, sheet=0))
    assert_clean(read(ROWS, change=hide, sheet="old"), 2)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*ROWS, (), (1770, 103.5, 221.25)], "no whole rows"),
        ([*ROWS, ("Mean", 1.7, 3.7)], "Mean"),
        ([*ROWS[:9], ("time", "u", "y"), ("valve opened",), *ROWS[9:]], "2 row"),
    ],
)
def test_rows_that_are_not_samples_are_reported(read, rows, message):
    with pytest.warns(sr.IdentificationWarning, match=message):
        assert_clean(read(rows))


def test_text_that_lies_whole_in_the_first_column(read):
    assert_clean(read([(",".join(map(str, row)),) for row in ROWS], ("time,u,y",)))


@pytest.mark.parametrize("place", ["A1048576", "XFD1048576", "XFD9"])
def test_a_stray_cell_costs_no_memory(read, place):
    read(ROWS)
    tracemalloc.start()
    try:
        with pytest.warns(sr.IdentificationWarning, match="stray cell"):
            assert_clean(read(ROWS, change=lambda book: book.active.__setitem__(place, 7)))
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("limit", "message"), [("LARGEST_WORKBOOK", "unpacks to"), ("MOST_CELLS", "spans more")])
def test_a_workbook_past_a_limit_is_refused(read, monkeypatch, limit, message):
    monkeypatch.setattr(workbook, limit, 100)
    with pytest.raises(ValueError, match=f"{message}.*CSV"):
        read(ROWS)
