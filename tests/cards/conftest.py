import pytest

from tests.cards.network import be_patient, connected, issue, port_of


@pytest.fixture
async def bank(working_bank):
    await be_patient(working_bank)
    yield working_bank
    assert await working_bank.findings() == []


@pytest.fixture
async def line(bank):
    async with connected(port_of(bank)) as line:
        yield line


@pytest.fixture
async def card(bank):
    """With R$ 1.000,00."""
    return await issue(bank)
