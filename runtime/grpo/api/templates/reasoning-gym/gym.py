"""Rows from Reasoning Gym (https://github.com/open-thought/reasoning-gym), which generates its puzzles."""

import reasoning_gym


def rows(task, **settings):
    for entry in reasoning_gym.create_dataset(task, **settings):
        yield {"prompt": entry["question"], "answer": entry["answer"]}
