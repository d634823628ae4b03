"""Draws pictures of one to six circles and squares."""

import random

from PIL import Image, ImageDraw

COLOURS = ("red", "green", "blue", "orange", "purple")
PROMPT = "<image>How many shapes are there? Answer with one digit."


def picture(count, generator):
    image = Image.new("RGB", (256, 256), "white")
    draw = ImageDraw.Draw(image)
    for cell in generator.sample(range(9), count):
        x, y = (85 * each + generator.randint(8, 27) for each in divmod(cell, 3))
        generator.choice([draw.ellipse, draw.rectangle])((x, y, x + 50, y + 50), generator.choice(COLOURS))
    return image


def rows(seed, size, shuffled=False):
    """With `shuffled`, each row gets another row's picture. Nothing can then be learned but the form of an answer."""
    generator = random.Random(seed)
    counts = [1 + index % 6 for index in range(size)]
    images = [picture(count, generator) for count in counts]
    if shuffled:
        generator.shuffle(images)
    for count, image in zip(counts, images, strict=True):
        yield {"prompt": PROMPT, "image": image, "answer": count}
