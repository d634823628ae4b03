def multiply(a: int, b: int) -> int:
    """Multiply two numbers.

    Args:
        a: The first number.
        b: The second number.
    """
    return int(a) * int(b)


def asked_well(completions, solution, **columns):
    """The tool was called once, and gave the right product."""
    replies = [[each["content"] for each in messages if each["role"] == "tool"] for messages in completions]
    return [float(own == [str(answer)]) for own, answer in zip(replies, solution, strict=True)]
