import pytest

from tests.workers.toy import Doubling
from tunesmith.workers.contest import contest


@pytest.fixture
def compete(pool, run):
    """Awaits `trials(seated)` in an open contest."""

    async def go(trials, limits, problem):
        async with contest(pool, problem or Doubling(), limits) as seated:
            await seated.open()
            return await trials(seated)

    return lambda trials, limits=None, problem=None: run(go(trials, limits, problem))
