"""Makes sums of two numbers. No held-out sum is among those for training, in either order."""

import random


def rows(held_out=False, largest=49):
    pairs = [(a, b) for a in range(1, largest + 1) for b in range(1, a + 1)]
    generator = random.Random(0)
    generator.shuffle(pairs)
    for pair in pairs[:128] if held_out else pairs[128:]:
        a, b = generator.sample(pair, 2)
        yield {"prompt": f"What is {a} + {b}?", "answer": a + b}
