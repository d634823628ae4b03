"""An agent that runs code in the sandbox pods, with the `code` reward beside it."""

import json

import yaml
from cluster import Run, eventually, get, grpo, rows
from specs import document

AGENT = '''
import json, os, sys, urllib.request
from grpo import sandbox

LOOK = """
import os, socket
try: socket.socket()
except PermissionError: print(os.listdir(), "GRPO" in str(os.environ), os.path.exists("/grpo"), end="")
open("left", "w").close()
"""

def ask(*texts):
    messages = [{"role": ["user", "assistant"][n % 2], "content": text} for n, text in enumerate(texts)]
    body, key = json.dumps({"messages": messages, "max_tokens": 4}), {"x-api-key": os.environ["OPENAI_API_KEY"]}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode(), key)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

prompt, seen = json.load(sys.stdin)["prompt"], sandbox.run(LOOK)
assert seen.stdout == "[] False False", seen
assert sandbox.run("f = abs", tests="assert f(-1) == 1").passed
print(sum(map(str.isdigit, ask(prompt, ask(prompt), "go on"))))
'''
ROWS = "def rows():\n    return ({'prompt': f'{n} + 1 =', 'tests': 'assert f()'} for n in range(8))\n"


def test_an_agent_trains_and_its_code_runs_in_pods_that_hold_nothing_of_the_run(tmp_path):
    resource = document("agent", sampling={"groupSize": 2}, training={"steps": 2})
    resource["spec"]["environments"] = [
        {
            "name": "agent",
            "dataset": {"function": "data.py:rows"},
            "program": {"command": ["python", "agent.py"]},
            "rewards": [{"builtin": "code"}],
        }
    ]
    for name, text in (("agent.py", AGENT), ("data.py", ROWS), ("run.yaml", yaml.safe_dump(resource))):
        (tmp_path / name).write_text(text)
    run = Run("agent")
    try:
        grpo("submit", tmp_path / "run.yaml")
        pod = eventually(lambda: run.children("pods").get("agent-sandbox-1"))["spec"]
        assert "volumes" not in pod and "secret" not in json.dumps(pod["containers"]).lower()
        assert "egress" not in (policy := get("networkpolicy/agent-sandbox")["spec"]) and policy[
            "policyTypes"
        ] == ["Egress"]
        assert run.wait(state="Complete")["restarts"] == 0
        out = run.download(tmp_path / "out")
        assert max(each["logprob_diff"] for each in rows(out / "metrics.jsonl")) < 1e-4
        assert {len(each["messages"]) for each in rows(out / "samples.jsonl")} == {3}
    finally:
        run.delete()
