import asyncio
import os


def digits(completions, solution, **columns):
    return [
        sum(character.isdigit() for character in text) / 8 + (str(answer) in text)
        for text, answer in zip(completions, solution, strict=True)
    ]


async def short(completions, part, trainer_state, **columns):
    """The recording stalls one evaluation here, so that the next steps' groups wait in the ledger."""
    if part[0] == "test" and str(trainer_state.global_step) == os.environ.get("STALL_EVALUATION_AT"):
        await asyncio.sleep(3600)
    return [-len(text) / 16 for text in completions]
