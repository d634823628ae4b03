from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from grpo.inference.vllm.slots import only_at_block_ends

BLOCK = 16


@given(st.integers(0, 40), st.lists(st.sampled_from([1, 1, 1, 1, 7, 16, "preempted"]), max_size=80))
def test_every_token_has_a_slot_though_most_are_not_asked_about(cached, steps):
    request = SimpleNamespace(status="waiting", num_computed_tokens=cached, blocks=0)

    def allocate(request, tokens):
        request.blocks = -(-(request.num_computed_tokens + tokens) // BLOCK)
        return "asked"

    allocate_slots = only_at_block_ends(allocate, BLOCK, "running", "spared")
    for tokens in steps:
        if tokens == "preempted":
            request.status, request.num_computed_tokens, request.blocks = "preempted", cached, 0
            continue
        has_room = request.num_computed_tokens + tokens <= request.blocks * BLOCK
        assert (allocate_slots(request, tokens) == "spared") == (has_room and tokens == 1)
        request.status = "running"
        request.num_computed_tokens += tokens


def test_a_hybrid_is_asked_about_a_few_more_tokens_after_its_prompt_and_each_new_block():
    request, asked = SimpleNamespace(status="waiting", num_computed_tokens=0), []
    allocate_slots = only_at_block_ends(
        lambda request, _: asked.append(request.num_computed_tokens), BLOCK, "running", "spared", settling=2
    )
    for tokens in [5] + [1] * 30:
        allocate_slots(request, tokens)
        request.status = "running"
        request.num_computed_tokens += tokens
    assert asked == [0, 5, 6, 16, 17, 18, 32, 33, 34]
