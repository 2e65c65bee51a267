import pytest

from tests.monitoring.collector import Collector


@pytest.fixture
async def collector(receivers):
    return Collector(await receivers(lambda _: 200))
