from lastro.cli.tour.guide import Guide


async def narrate(guide: Guide) -> None:
    """Has no chapter yet."""
