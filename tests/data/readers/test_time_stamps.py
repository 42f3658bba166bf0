import datetime
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import sysidreg as sr

N = 400
K = np.arange(N)
U = sr.idinput(N, levels=(0, 50), hold=7, seed=0)
Y = signal.lfilter([0, 0.1], [1, -0.9], U)
DATES = pd.date_range("2024-03-04 23:30", periods=N, freq="10s")


def record(t, rows=K, label="time", **options):
    frame = pd.DataFrame({label: t, "u": U[rows], "y": Y[rows]})
    return sr.iddata.from_frame(frame, **options)


def told(t, rows=K, match=None, **options):
    with pytest.warns(sr.IdentificationWarning, match=match):
        return record(t, rows, **options)


def quietly(t, rows=K, **options):
    with warnings.catch_warnings(action="ignore", category=sr.IdentificationWarning):
        return record(t, rows, **options)


@pytest.mark.parametrize(
    ("label", "Ts"),
    [
        *[(label, 2) for label in ("t", "Time", "TIME (s)", "Zeit", "Tempo_s", "elapsed time", "x-axis [second]")],
        *[(label, 0.002) for label in ("Time [ms]", "time_ms", "t/ms", "Zeit in ms", "millis", "timeMs", "t(ms)")],
        ("Time [\N{MICRO SIGN}s]", 2e-6),
        ("time (min)", 120),
        ("Time / h", 7200),
        ("Time [hh:mm:ss]", 2),
        ("index", None),
        ("T [K]", None),
    ],
)
def test_the_header_gives_the_unit(label, Ts):
    t = [f"0:{k // 30:02}:{2 * k % 60:02}" for k in K] if "hh" in label else 2 * K
    assert record(t, label=label).Ts == Ts


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S.%f",
        "%Y-%m-%d %H:%M:%S,%f",
        "%d.%m.%Y %H:%M:%S",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%Y %H:%M:%S",
        "%d.%m.%y %H:%M:%S",
        "%Y%m%d %H:%M:%S",
        "%Y/%m/%d %H:%M:%S",
        "%a %b %d %H:%M:%S %Y",
        "%b %d, %Y, %I:%M:%S %p",
        "%d/%m/%Y %H:%M:%S +01:00",
        "%H:%M:%S",
        "%H:%M:%S.%f",
        "%H:%M:%S:000",
        "%I:%M:%S %p",
    ],
)
def test_dates_across_midnight(form):
    data = record(DATES.strftime(form), label="logged")
    assert data.Ts == 10
    assert_array_equal(data.y[:, 0], Y)


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M", "%d.%m.%Y %H:%M", "%m-%d-%y %I:%M %p"])
def test_day_and_month_are_told_apart_over_many_days(form):
    data = record(pd.date_range("2024-01-05", periods=N, freq="3h").strftime(form).str.removesuffix(" 00:00"))
    assert (data.Ts, data.t0, len(data.y)) == (3 * 3600, 0, N)


def test_daily_dates_are_refused_only_while_both_readings_fit():
    dates = pd.date_range("2024-03-04", periods=20).strftime("%d/%m/%Y")
    assert record(dates, K[:20]).Ts == 86400
    with pytest.raises(ValueError, match="day and month"):
        record(dates[:9], K[:9])


def test_dates_as_whole_numbers():
    assert record(DATES.strftime("%Y%m%d%H%M%S").astype(int)).Ts == 10
    assert record(pd.date_range("2024-01-01", periods=N).strftime("%Y%m%d").astype(int), label="Date").Ts == 86400
    assert record(20240101 + K).Ts == 1


def test_a_capital_t_is_the_time_only_if_it_rises_evenly():
    assert (record(K, label="T").Ts, record(np.sqrt(K), label="T").Ts) == (1, None)


def test_dates_in_an_index_across_a_change_of_the_clocks():
    index = pd.date_range("2024-03-31 00:00", periods=N, freq="min", tz="Europe/Berlin")
    assert sr.iddata.from_frame(pd.DataFrame({"u": U, "y": Y}, index=index)).Ts == 60
    assert record(index.astype(str)).Ts == 60


def test_minutes_and_seconds_as_a_spreadsheet_shows_them():
    stamps = pd.date_range("2024-03-04 10:58", periods=N, freq="500ms").strftime("%M:%S.%f").str[:-5]
    data = record(stamps)
    assert (data.Ts, len(data.experiments)) == (0.5, 1)


def test_a_date_beside_the_time_of_day_reveals_a_pause_of_one_day():
    dates = DATES + pd.to_timedelta((K >= 300) * 1, "D")
    frame = pd.DataFrame({"Date": dates.strftime("%d.%m.%Y"), "Time": dates.strftime("%H:%M:%S"), "u": U, "y": Y})
    with pytest.warns(sr.IdentificationWarning, match="2 experiments"):
        assert [len(part) for part in sr.iddata.from_frame(frame).experiments] == [300, 100]


@pytest.mark.parametrize("per_second", [1, 1e3, 1e6, 1e9])
def test_unix_time(per_second):
    assert record((1.7e9 + 0.02 * K) * per_second).Ts == 0.02


@pytest.mark.parametrize(("label", "epoch"), [("time", 1601), ("FILETIME", 1601), ("Ticks", 1), ("time [ticks]", 1)])
def test_windows_and_dotnet_ticks(label, epoch):
    start = (datetime.date(2024, 3, 4) - datetime.date(epoch, 1, 1)).days * 86400 * 10**7
    data = record(start + 10_000 * K, label=label)
    assert (data.Ts, data.t0) == (0.001, pd.Timestamp("2024-03-04").timestamp())


@pytest.mark.parametrize("form", [None, "%d.%m.%Y %H:%M", "%Y-%m-%d %H:%M %Z"])
@pytest.mark.parametrize("step", ["15min", "1h"])
@pytest.mark.parametrize(
    ("zone", "start"),
    [("Europe/Berlin", "2024-10-26"), ("Europe/Berlin", "2024-03-30"), ("America/Denver", "2024-11-02")],
)
def test_local_time_across_a_change_of_the_clocks(zone, start, step, form):
    stamps = pd.date_range(start, periods=N, freq=step, tz=zone)
    local = stamps.strftime(form) if form else stamps.tz_localize(None)
    with pytest.raises(ValueError, match=r"jumps by an hour.*time_zone="):
        record(local)
    for data in (record(local, time_zone=zone), told(local[::-1], K[::-1], "reversed", time_zone=zone)):
        assert data.Ts == pd.Timedelta(step).total_seconds()
        assert_array_equal(data.y[:, 0], Y)


def test_a_record_that_starts_or_ends_in_the_repeated_hour():
    for start in ("2024-10-27 01:30", "2024-10-26 18:00"):
        stamps = pd.date_range(start, periods=N, freq="min", tz="UTC").tz_convert("Europe/Berlin").tz_localize(None)
        assert_array_equal(record(stamps, time_zone="Europe/Berlin").y[:, 0], Y)


def test_an_hour_s_pause_is_a_change_of_the_clocks_only_on_such_a_night():
    def paused(start):
        return pd.date_range(start, periods=N, freq="min") + pd.to_timedelta((K >= 120) * 1, "h")

    assert len(told(paused("2024-03-31 10:00")).experiments) == 2
    assert len(told(paused("2024-03-31 00:00"), time_zone="UTC").experiments) == 2
    with pytest.raises(ValueError, match="does not exist in Europe/Berlin"):
        record(pd.date_range("2024-03-31", periods=N, freq="min"), time_zone="Europe/Berlin")
    with pytest.raises(ValueError, match="Unknown time_zone"):
        record(DATES, time_zone="Berlin")


@pytest.mark.parametrize("hours", [0.25, 3, 8])
def test_a_time_of_day_passes_midnight_many_times(hours):
    stamps = pd.date_range("2024-03-04 20:00", periods=N, freq=f"{60 * hours}min")
    for t in (stamps.strftime("%H:%M:%S"), stamps.time, stamps - stamps.normalize()):
        data = record(t)
        assert (data.Ts, len(data.y)) == (3600 * hours, N)
    assert told(stamps.strftime("%H:%M:%S")[::-1], K[::-1], "reversed").Ts == 3600 * hours


def test_a_stopwatch_counts_beyond_a_day():
    assert record([f"{k // 2}:{30 * (k % 2):02}:00" for k in K]).Ts == 1800


@pytest.mark.parametrize(("Ts", "digits"), [(1 / 60, 3), (0.0125, 3), (0.0015625, 3), (0.25, 1), (0.1, 0), (0.4, 0)])
def test_stamps_with_too_few_digits_change_no_row(Ts, digits):
    data = quietly(np.round(Ts * K + 1e-9, digits))
    assert data.Ts == pytest.approx(Ts, rel=2e-3)
    assert_array_equal(data.y[:, 0], Y)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "jitter",
    [
        lambda rng: rng.uniform(-0.1, 0.1, N),
        lambda rng: rng.uniform(-0.4, 0.4, N),
        lambda rng: rng.normal(0, 0.15, N),
        lambda rng: np.minimum(rng.exponential(0.15, N), 0.95),
        lambda rng: np.cumsum(rng.normal(0, 0.05, N)),
    ],
)
def test_jitter_changes_no_row(jitter, seed):
    data = told(0.1 * (K + jitter(np.random.default_rng(seed))), match="jitter")
    assert data.Ts == pytest.approx(0.1, rel=0.01)
    assert_array_equal(data.u[:, 0], U)
    assert_array_equal(data.y[:, 0], Y)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("jitter", "loss"), [(0, 0.02), (0.02, 0.3), (0.1, 0.05), (0.2, 0.1)])
def test_dropped_and_repeated_rows_return_to_their_places(jitter, loss, seed):
    rng = np.random.default_rng(seed)
    copies = np.r_[1, rng.choice(3, N - 2, p=[loss, 0.98 - loss, 0.02]), 1]
    rows = np.repeat(K, copies)
    data = told(0.5 * (K + rng.uniform(-jitter, jitter, N))[rows], rows, "dropped")
    assert (data.Ts, len(data)) == (0.5, N)
    assert_array_equal(data.u[rows, 0], U[rows])
    assert_array_equal(data.y[rows, 0], Y[rows])
    assert set(data.u[:, 0]) == {0, 50}


def test_a_step_in_a_dropped_row_is_placed_by_the_output():
    steps = 1 + np.flatnonzero(np.diff(U))
    rows = np.setdiff1d(K, np.r_[steps[2], steps[5] - 1, steps[9] + [-1, 0, 1]])
    data = told(rows, rows, "5 missing or dropped")
    assert_array_equal(data.u[:, 0], U)
    assert_allclose(data.y[:, 0], Y, atol=0.05)


def test_a_step_logged_as_two_rows_with_one_stamp():
    frame = pd.DataFrame({"t": np.r_[:20, 19:40], "u": np.r_[np.zeros(20), np.ones(21)], "y": np.r_[:20, 19:40]})
    with pytest.warns(sr.IdentificationWarning, match="repeated"):
        assert_array_equal(sr.iddata.from_frame(frame).u[:, 0], np.arange(40) >= 19)


def test_a_step_in_the_first_two_rows_keeps_the_level_before_it():
    frame = pd.DataFrame({"t": np.r_[0, :40], "u": np.r_[5, np.full(40, 45)], "y": np.r_[0, :40]})
    with pytest.warns(sr.IdentificationWarning, match="repeated"):
        data, told_otherwise = (sr.iddata.from_frame(frame, **options) for options in ({}, {"past": 0}))
    assert (len(data), data.past[0], data.u[0, 0], told_otherwise.past[0]) == (40, 5, 45, 0)


def test_many_steps_in_two_rows_each_are_no_coarse_clock():
    u = (K // 2 % 2).astype(float)
    rows = np.repeat(K, 1 + (np.diff(u, prepend=0) != 0))
    before = np.diff(rows, append=N) == 0
    with pytest.warns(sr.IdentificationWarning, match="repeated"):
        data = sr.iddata.from_frame(pd.DataFrame({"t": rows, "u": u[rows - before], "y": Y[rows]}))
    assert_array_equal(np.c_[data.u, data.y], np.c_[u, Y])


@pytest.mark.parametrize("jump", [11, 1e6, -150])
def test_a_long_gap_or_a_restarted_clock_starts_an_experiment(jump):
    first, second = told(K + jump * (K >= 150.0), match="2 experiments", past=0).experiments
    assert (len(first), first.past[0], second.t0, second.past) == (150, 0, 150 + jump, None)
    assert_array_equal(second.y[:, 0], Y[150:])


def test_rows_out_of_order():
    assert_array_equal(told(K[::-1], K[::-1], "reversed").y[:, 0], Y)
    rows = np.r_[:50, 51, 50, 52:N]
    assert_array_equal(told(rows, rows, "sorted").y[:, 0], Y)


def test_stamps_without_a_clock_are_interpolated_and_inputs_keep_their_levels():
    t = np.r_[0, np.sort(np.random.default_rng(0).uniform(0, 40, 2000))]
    frame = pd.DataFrame({"t": t, "u": t > 10.01, "y": np.sin(t)})
    with pytest.raises(ValueError, match=r"no clock.*Ts="):
        sr.iddata.from_frame(frame)
    with pytest.warns(sr.IdentificationWarning, match="irregular"):
        data = sr.iddata.from_frame(frame, Ts=0.1, time="t")
    assert_allclose(data.y[:, 0], np.sin(data.t), atol=0.005)
    assert np.abs(data.u[:, 0] - (data.t > 10.01)).sum() <= 1 and set(data.u[:, 0]) == {0, 1}


@pytest.mark.parametrize(
    ("t", "options", "message"),
    [
        (K, {"Ts": 0.5, "time": "time"}, "contradicts"),
        (0 * K, {"time": "time"}, "all the same"),
        (np.where(K == 5, np.nan, K), {}, "sample 5 is missing"),
        (K, {"label": "time [ticks]"}, "time_unit="),
        (45000 + K / 8640, {}, "counted in days"),
        (DATES.strftime("%M:%S"), {}, "ambiguous"),
        (np.where(K == 7, "soon", DATES.astype(str)), {}, "'soon' at sample 7"),
    ],
)
def test_doubtful_stamps_are_refused(t, options, message):
    with pytest.raises(ValueError, match=message):
        record(t, **options)


def test_the_remedies_work():
    assert record(45000 + K / 8640, time_unit="days").Ts == 10
    assert record(DATES.strftime("%M:%S"), date_format="%M:%S").Ts == 10
    assert record(0 * K, time=False, Ts=3).Ts == 3
    assert len(told(np.where(K == 5, np.nan, K), missing="fill")) == N


@pytest.mark.parametrize("seed", range(150))
def test_any_stamps_give_a_finite_record_or_a_clear_error(seed):
    rng = np.random.default_rng(seed)
    steps = rng.choice([1, 0, 2, 0.3, -1, 30, -30], rng.choice([2, 3, 5, 12, 60]), p=rng.dirichlet([2] + [0.2] * 6))
    t = np.cumsum(steps + rng.choice([0, 0.3]) * rng.standard_normal(len(steps)))
    try:
        data = quietly(t, K[: len(t)], time="time")
    except ValueError as error:
        assert "Ts=" in str(error)
    else:
        assert data.Ts > 0 and all(set(part.u[:, 0]) <= {0, 50} for part in data.experiments)


@pytest.mark.parametrize("days", ["{}.", "{} days, "])
def test_durations_with_days_before_the_clock(days):
    data = record([f"{days.format(k // 24) * (k > 23)}{k % 24:02}:00:00" for k in range(N)])
    assert (data.Ts, len(data)) == (3600, N)


def test_an_offset_with_a_colon_changes_with_the_clocks():
    dates = pd.date_range("2024-10-26 20:00", periods=N, freq="10min", tz="Europe/Berlin")
    data = record([f"{date:%d.%m.%Y %H:%M:%S} {date.isoformat()[-6:]}" for date in dates])
    assert_array_equal(data.y[:, 0], Y)


def test_dates_and_clocks_without_separators():
    assert record(pd.date_range("2024-03-04 23:00", periods=N, freq="min").strftime("%Y%m%d%H%M").astype(int)).Ts == 60
    clock = DATES.strftime("%H%M%S").astype(int)
    with pytest.raises(ValueError, match="59 to 100"):
        record(pd.date_range("2024-03-04 09:57", periods=N, freq="s").strftime("%H%M%S").astype(int))
    assert_array_equal(record(clock, date_format="%H%M%S").t, 10 * K + record(clock, date_format="%H%M%S").t[0])


def test_an_unusual_date_asks_for_its_format():
    stamps = DATES.strftime(form := "%Y-%m-%d_%H-%M-%S")
    with pytest.raises(ValueError, match="date_format="):
        record(stamps)
    assert record(stamps, date_format=form).Ts == 10


def test_dates_that_a_spreadsheet_converted_in_part_are_refused():
    dates = pd.date_range("2024-01-09", periods=N, freq="h")
    cells = [datetime.datetime(2024, d.day, d.month, d.hour) if d.day <= 12 else f"{d:%d/%m/%Y %H:%M}" for d in dates]
    with pytest.raises(ValueError, match="swapped day and month"):
        record(cells)
