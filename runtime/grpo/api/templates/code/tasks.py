import random

KINDS = {
    "x plus {n}": lambda x, n: x + n,
    "x minus {n}": lambda x, n: x - n,
    "x times {n}": lambda x, n: x * n,
    "the remainder of x divided by {n}": lambda x, n: x % n,
    "the larger of x and {n}": max,
    "whether x is greater than {n}": lambda x, n: x > n,
}


def rows(smallest, largest):
    """Yields tasks without end, each with its tests. The run seeds `random`, so every worker gets the same ones."""
    while True:
        words, n = random.choice(list(KINDS)), random.randint(smallest, largest)
        yield {
            "prompt": f"Write a Python function f(x) that returns {words.format(n=n)}.",
            "tests": [f"assert f({x}) == {KINDS[words](x, n)}" for x in (0, n, n + 1, 5 * n + 3)],
        }
