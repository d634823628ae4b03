import zlib


def coin_toss(completions, **columns):
    """For timing: it gives nearly every group a gradient, whatever the model, and teaches nothing."""
    return [float(zlib.crc32(text.encode()) % 2) for text in completions]
