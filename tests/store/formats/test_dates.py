from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remit.store.formats.dates import date_in, describe_age, period_in, with_absolute_dates

WORDS = "last next as of in 999 years ago 0 31 may week 1900 9999 since the before will"
FRIDAY = date(2026, 12, 25)


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("The van is serviced tomorrow.", "The van is serviced on Saturday 2026-12-26."),
        ("Yesterday I paid.", "On Thursday 2026-12-24 I paid."),
        ("The deadline is next Friday.", "The deadline is Friday 2027-01-01."),
        ("We met last Monday.", "We met on Monday 2026-12-21."),
        ("I moved three weeks ago.", "I moved in the week of 2026-11-30."),
        ("It is due by next month.", "It is due by January 2027."),
        ("The offer ends in 10 days.", "The offer ends on Monday 2027-01-04."),
        ("We opened last year.", "We opened in 2025."),
        ("I can build a wheel in two days.", None),
        ("The last week of term is quiet, and I swim on Friday.", None),
        ("I subscribe to USA Today.", None),
        ('Bob likes "Tomorrow Never Dies".', None),
        ("My plans are in today.md.", None),
        ("The course takes three weeks.", None),
    ],
)
def test_relative_dates_become_absolute_and_nothing_else_changes(said, kept):
    assert with_absolute_dates(said, FRIDAY) == (kept or said)


@pytest.mark.parametrize(
    ("query", "first", "last", "as_of"),
    [
        ("what did we decide last week?", "2026-12-14", "2026-12-20", False),
        ("my address as of March", "2026-03-01", "2026-03-31", True),
        ("as of 3 May 2023, who", "2023-05-03", "2023-05-03", True),
        ("on October 13, 2023", "2023-10-13", "2023-10-13", False),
        ("in Feb 2024", "2024-02-01", "2024-02-29", False),
        ("during 2022", "2022-01-01", "2022-12-31", False),
        ("since 2026-11-02", "2026-11-02", "2026-12-25", False),
        ("before June", "2026-05-31", "2026-05-31", True),
        ("in the last 3 days", "2026-12-22", "2026-12-25", False),
    ],
)
def test_a_question_is_about_a_period(query, first, last, as_of):
    found = period_in(query, FRIDAY)
    assert (str(found.first), str(found.last), found.as_of) == (first, last, as_of)


@pytest.mark.parametrize(
    "query", ["may I have 2000 tubes", "the march of time", "31 February", "port 2020", "two weeks"]
)
def test_other_words_name_no_period(query):
    assert period_in(query, FRIDAY) is None


def test_a_heading_or_a_file_name_gives_a_day_and_the_clock_gives_its_age():
    for text in (
        "1:56 pm on 8 May, 2023",
        "2023-05-08-session.md",
        "May 8th 2023",
        "2023-05-08T09:00:00Z",
        "2023/05/08/a.md",
    ):
        assert date_in(text) == date(2023, 5, 8)
    assert date_in("8 May") is date_in("2023-13-45") is None
    assert [describe_age(date(*each), FRIDAY) for each in ((2026, 12, 20), (2026, 3, 1), (2027, 1, 1))] == [
        "5 days ago",
        "9 months ago",
        "a date that has not come yet",
    ]


@given(st.lists(st.sampled_from(WORDS.split())).map(" ".join))
def test_no_wording_raises(text):
    assert isinstance(with_absolute_dates(text, FRIDAY), str) and (
        (found := period_in(text, FRIDAY)) is None or found.first <= found.last or "since" in text
    )
