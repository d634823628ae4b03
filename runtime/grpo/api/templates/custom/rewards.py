from counting import count_words


def right_length(completions, words, **columns):
    """1 for the number of words that the prompt asks for, and less for each word more or fewer.

    Each argument is a list with one item for each completion. `words` is the dataset's column of that name.
    """
    return [
        1 / (1 + abs(count_words(text) - int(wanted)))
        for text, wanted in zip(completions, words, strict=True)
    ]
