"""An ordinary agent on the openai client. Nothing in it is particular to training."""

from openai import OpenAI


def solve(base_url, api_key, prompt, words):
    """Asks for a text of a given length, says how far off it is, and rewards the better of two tries."""
    wanted, messages, misses = int(words), [{"role": "user", "content": prompt}], []
    with OpenAI(base_url=base_url, api_key=api_key) as client:
        for _ in range(2):
            answer = client.chat.completions.create(model="policy", messages=messages, max_tokens=20)
            text = answer.choices[0].message.content
            length = len(text.split())
            misses.append(abs(length - wanted))
            if length == wanted:
                break
            messages.append({"role": "assistant", "content": text})
            messages.append({"role": "user", "content": f"That has {length} words. Use {wanted}."})
    return 1 / (1 + min(misses))
