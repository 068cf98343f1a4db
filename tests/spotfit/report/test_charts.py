import pytest

from spotfit.report.charts import Series, chart


@pytest.mark.parametrize("values", [[0], [5], [-2, -2], [1e-12, 3e-12], list(range(100_000))])
def test_any_series_stays_inside_its_chart(values):
    (line,) = chart("", [Series("", list(enumerate(values, 1)), 0, False)]).lines
    assert len(line.points) <= 300
    assert all(0 <= x <= 100 and 0 <= y <= 100 for x, y in line.points)
