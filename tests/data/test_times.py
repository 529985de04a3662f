from datetime import UTC, datetime

import pytest

SECOND = 10**9
NOON = int(datetime(2024, 3, 25, 12, tzinfo=UTC).timestamp()) * SECOND
MIDNIGHT = NOON - 12 * 3600 * SECOND


def log(*times):
    return "user;item;time\n" + "".join(f"u;i{n};{time}\n" for n, time in enumerate(times))


SPELLINGS = {
    "1711368000": NOON,
    "1711368000001": NOON + 10**6,
    "1711368000000001": NOON + 1000,
    "1711368000000000001": NOON + 1,
    "1711368000.25": NOON + SECOND // 4,
    "1711368000,25": NOON + SECOND // 4,
    "1711368000001.0": NOON + 10**6,
    "2024-03-25": MIDNIGHT,
    "2024/3/25 12:00": NOON,
    "2024.03.25": MIDNIGHT,
    "2024-03-25T12:00:00Z": NOON,
    "2024-03-25T14:00:00.001+02:00": NOON + 10**6,
    "2024-03-25 07:00:00-0500": NOON,
    "2024-03-25 13:00:00 Europe/Paris": NOON,
    "2024-03-25 12:00:00 UTC": NOON,
    "2024-03-25 12:00:00.000000007": NOON + 7,
    "2024-03-25 01:00:00 PM": NOON + 3600 * SECOND,
    "25/03/2024": MIDNIGHT,
    "25.03.24 12:00": NOON,
    "25/03/2024 12:00:00.5": NOON + SECOND // 2,
    "25 Mar 2024": MIDNIGHT,
    "25-Mar-24": MIDNIGHT,
    "March 25, 2024 1:00 PM": NOON + 3600 * SECOND,
    "n/a": None,
}


def test_spellings_of_a_time(bench):
    data = bench.log(log(*SPELLINGS))
    found = dict(zip(data.history("u"), data.history("u", "timestamp"), strict=True))
    assert {text: found[f"i{n}"] for n, text in enumerate(SPELLINGS)} == SPELLINGS


@pytest.mark.parametrize(
    ("text", "time"), [("20240325", MIDNIGHT), ("20240325120000", NOON), ("3/25/24", MIDNIGHT)]
)
def test_spellings_that_a_whole_column_settles(bench, text, time):
    assert bench.log(log(text)).history("u", "timestamp") == [time]


@pytest.mark.parametrize("text", ["soon", "1.71137E+12", "2024-02-30", "12:30", "0001-01-01", "infinity"])
def test_an_unreadable_time_is_refused(bench, text):
    assert f"line 3: cannot read {text!r} as a time" in bench.refusal(log("2024-01-01", text))


def test_ambiguous_dates_need_the_flag(bench):
    text = log("01/02/2024", "02/01/2024")
    assert "line 2: dates like '01/02/2024'" in bench.refusal(text) and "--date-order" in bench.refusal(text)
    assert bench.log(text, date_order="day-first").history("u") == ["i1", "i0"]
    assert bench.log(text, date_order="month-first").history("u") == ["i0", "i1"]
    assert "--date-order" in bench.refusal(log("13/02/2024", "02/13/2024"))


def test_a_format_can_be_given(bench):
    assert bench.log(log("2024年03月25日"), time_format="%Y年%m月%d日").history("u", "timestamp") == [
        MIDNIGHT
    ]
    assert "%Q" in bench.refusal(log("2024"), time_format="%Q")


def test_separate_date_and_time_columns_are_joined(bench):
    data = bench.log("user,item,Date,Time\nu,b,2024-03-25,12:00:00\nu,a,2024-03-25,\n")
    assert data.history("u", "timestamp") == [MIDNIGHT, NOON]
    assert bench.log("user,item,order_date,time\nu,a,25/03/2024,12:00\n").history("u", "timestamp") == [NOON]
    assert "'2024-03-25 930' as a time" in bench.refusal("user,item,date,time\nu,a,2024-03-25,930\n")


def test_a_named_time_joins_its_own_date_only(bench):
    for header in ("Order Date,Order Time", "event_date,event_time"):
        data = bench.log(f"user,item,{header}\nu,b,2024-03-25,12:00\nu,a,2024-03-25,\n")
        assert data.history("u", "timestamp") == [MIDNIGHT, NOON]
    data = bench.log("user,item,birth_date,event_time\nu,a,1990-01-01,\nu,b,1990-01-01,2024-03-25\n")
    assert data.history("u", "timestamp") == [None, MIDNIGHT]


def test_compact_dates_stay_dates_among_other_cells(bench):
    assert bench.log(log("2024-03-25 12:00", "20240325")).history("u", "timestamp") == [MIDNIGHT, NOON]
    data = bench.log(log("20240325", "00000000", "Total"), skip_bad_rows=True)
    assert data.history("u", "timestamp") == [MIDNIGHT]


def test_the_time_column_is_guessed_only_when_there_is_one_candidate(bench):
    assert bench.log("user,item,viewed_at\nu,b,2\nu,a,1\n").history("u") == ["a", "b"]
    assert "--column time=" in bench.refusal("user,item,ship_date,InvoiceDate\nu,a,1,2\n")
    assert "no times" in bench.log("user,item,birth_date\nu,a,1990-01-01\n").notes


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("Kaufdatum", "b,20.02.2024 a,15.01.2024"),
        ("SALE_DT", "b,20240220 a,20240115"),
        ("time_on_page,seen_ts", "b,1,1700000002 a,9,1700000001"),
        ("dwell_time", "a,9 b,1"),
        ("time,logged", "b,evening,2024-02-01 a,noon,2024-01-01"),
        ("release_date,bought", "b,1990-01-01,2024-02-01 a,1999-01-01,2024-01-01"),
        ("Datum,time", "b,2024-01-02,09:00 a,2024-01-01,10:00"),
    ],
)
def test_the_time_column_is_known_by_its_values(bench, header, rows):
    text = f"user,item,{header}\n" + "".join(f"u,{row}\n" for row in rows.split())
    assert bench.log(text).history("u") == ["a", "b"]


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("t", "b,1700000002 a,1700000001"),
        ("period", "b,2024-03 a,2024-01"),
        ("click_time", "b,2 a,1"),
        ("time,logged", "b,1,2024-02-01 a,9,2024-01-01"),
        ("anniversary", "b,2001-02-03 a,2001-02-03"),
        ("time", "b, a, c,5"),
    ],
)
def test_a_doubtful_time_column_is_asked_about(bench, header, rows):
    text = f"user,item,{header}\n" + "".join(f"u,{row}\n" for row in rows.split())
    assert "--column time=" in bench.refusal(text)


@pytest.mark.parametrize("usual", ["2024-03-25", "20240325", "1711368000", "25/03/2024"])
@pytest.mark.parametrize("stray", ["81", "0"])
def test_a_small_number_among_dates_is_malformed(bench, usual, stray):
    assert f"line 4: cannot read '{stray}'" in bench.refusal(log(usual, usual, stray))


def test_two_digit_years_may_come_first(bench):
    text = log("24/03/25", "24/03/26")
    assert "day-first or year-first" in bench.refusal(text)
    assert bench.log(text, date_order="year-first").history("u", "timestamp")[0] == MIDNIGHT
    assert (
        bench.log(log(*(f"{day:02}/03/24" for day in range(1, 31)))).history("u", "timestamp")[24] == MIDNIGHT
    )


@pytest.mark.parametrize("text", ["25032024", "3252024", "250324", "250320241200"])
def test_digits_that_hide_their_order(bench, text):
    assert "--time-format" in bench.refusal(f"user,item,date\nu,a,{text}\n")


def test_a_spreadsheets_days(bench):
    assert bench.log("user,item,date\nu,a,45376.5\n").history("u", "timestamp") == [NOON]


def test_zones_by_name_or_after_a_space(bench):
    text = log(
        "2024-03-25 07:00:00 -0500", "2024-03-25 04:00:00 PST", "2024-03-25 17:30:00 IST", "2024-03-25 12:00"
    )
    assert "line 4: the zone IST" in bench.refusal(text)
    assert bench.log(text, time_zone="IST=+05:30").history("u", "timestamp") == [NOON] * 4
