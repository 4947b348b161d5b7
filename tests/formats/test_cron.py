import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubette.api.times import parse_time, timestamp
from kubette.formats.cron import parse_schedule

START = parse_time("2026-01-01T00:00:00Z")  # a Thursday


@pytest.mark.parametrize(
    ("text", "after", "expected"),
    [
        ("@hourly", "2026-01-01T00:00", ["2026-01-01T01:00", "2026-01-01T02:00"]),
        ("@every 1h30m", "2026-01-01T00:07", ["2026-01-01T01:37", "2026-01-01T03:07"]),
        ("50/5 * ? * *", "2026-01-01T00:00", ["2026-01-01T00:50", "2026-01-01T00:55", "2026-01-01T01:50"]),
        ("0 0 3 JAN-feb mon", "2026-01-01T00:00", ["2026-01-03T00:00", "2026-01-05T00:00"]),
        ("0 0 */10 * mon", "2026-01-01T00:00", ["2026-01-05T00:00", "2026-01-11T00:00"]),
        ("0 0 29 2 *", "2026-01-01T00:00", ["2028-02-29T00:00", "2032-02-29T00:00"]),
        ("TZ=America/New_York 30 2 * * *", "2026-03-07T00:00", ["2026-03-07T07:30", "2026-03-09T06:30"]),
        ("CRON_TZ=America/New_York 30 1 * * *", "2026-11-01T00:00", ["2026-11-01T05:30", "2026-11-01T06:30"]),
        ("TZ=Asia/Kathmandu @weekly", "2026-01-01T00:00", ["2026-01-03T18:15"]),
    ],
)
def test_next_times(text, after, expected):
    when = parse_time(f"{after}:00Z")
    for each in expected:
        when = parse_schedule(text).next_after(when)
        assert timestamp(when) == f"{each}:00Z"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("* * * *", "expected exactly 5 fields, found 4: [* * * *]"),
        ("* * * * 7", "end of range (7) above maximum (6): 7"),
        ("* * 0 * *", "beginning of range (0) below minimum (1): 0"),
        ("5-1 * * * *", "beginning of range (5) beyond end of range (1): 5-1"),
        ("*/0 * * * *", "step of range should be a positive number: */0"),
        ("* * L * *", 'failed to parse int from L: strconv.Atoi: parsing "L": invalid syntax'),
        ("@reboot", "unrecognized descriptor: @reboot"),
        ("@every 1d", 'failed to parse duration @every 1d: time: unknown unit "d" in duration "1d"'),
        ("TZ=../etc/passwd @daily", "provided bad location ../etc/passwd: unknown time zone"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        parse_schedule(text)


@given(
    st.sampled_from(["*/7 3-5 * * *", "1,2 * * * fri", "* * * * *", "@monthly", "@every 100s"]),
    st.integers(0, 300_000),
)
def test_the_latest_time_is_the_last_that_stepping_finds(text, seconds):
    schedule, stepped = parse_schedule(text, "Europe/Paris"), None
    while (following := schedule.next_after(stepped or START)) <= START + seconds:
        stepped = following
    assert schedule.latest(START, START + seconds) == stepped
