import pytest

from tests.pix.support import PixUser


@pytest.fixture
async def pix(working_bank):
    """A working sandbox with no risk rules. Afterwards its books must be sound."""
    user = PixUser(working_bank)
    await user.rules()
    yield user
    assert await working_bank.findings() == []
