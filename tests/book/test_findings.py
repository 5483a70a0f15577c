import pytest

from oodpaper.book.findings import percent_in_doubt


@pytest.mark.parametrize(
    "share, shown",
    [(0.949, "94%"), (0.95, "95%"), (0.051, "6%"), (0.05, "5%"), (0.57, "57%"), (1, "over 99%")],
)
def test_a_chance_prints_as_the_bar_only_if_it_reaches_the_bar(share, shown):
    assert percent_in_doubt(share) == shown
