from lastro.bench.stage import Stage


async def measure(stage: Stage) -> None:
    """Has no trial yet."""
