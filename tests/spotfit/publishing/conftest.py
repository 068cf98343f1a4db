import pytest

from tests.support.hub.stand_in import WRITE_TOKEN, standing_in


@pytest.fixture
def hub(web, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)
    with standing_in(web) as stand_in:
        yield stand_in
