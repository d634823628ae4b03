"""A program that retries a request, calls in parallel, and rewrites its history."""

BRANCHING = """
from concurrent.futures import ThreadPoolExecutor
from openai import OpenAI

shared = OpenAI(api_key="none")

def solve(base_url, api_key, prompt):
    client = shared.with_options(base_url=base_url, api_key=api_key)

    def ask(*texts):
        messages = [{"role": ["user", "assistant"][n % 2], "content": text} for n, text in enumerate(texts)]
        return client.chat.completions.create(model="any", messages=messages, max_tokens=4).choices[0].message.content

    first = ask(prompt)
    again = ask(prompt)
    with ThreadPoolExecutor() as threads:
        both = list(threads.map(lambda reply: ask(prompt, first, reply), ["more", "less"]))
    rewritten = ask(prompt, first[:1] + " in short", "go on")
    return sum(map(str.isdigit, "".join([first, again, *both, rewritten]))) / 20
"""
