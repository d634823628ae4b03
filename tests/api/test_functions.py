"""A function from a script or a notebook reaches a reward's process with all that it uses."""

import functools
import linecache
import subprocess
import sys
import threading

import pytest

import grpo
from grpo.api.functions import reference_to
from grpo.spec import SpecError


def cell(source, name="<cell 1>"):
    """Runs source as a notebook does, and returns its `f`."""
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    names = {"__name__": "__main__"}
    exec(compile(source, name, "exec"), names)
    return names["f"]


def carried(function, base):
    files = {}
    return reference_to(function, "reward", base, files), files


CELLS = {
    "imports": "import math, os.path as p\nfrom fractions import Fraction as F\n"
    "def f(x): return [math.pi, p.sep, str(F(x, 3))]",
    "submodule": "import xml.dom.minidom\ndef f(x): return xml.dom.minidom.parseString('<a/>').toxml()",
    "constants": "import re\nA = {'k': [1.5, None, (b'x',)], 2: {'a', 'b'}}\nR = re.compile('A', re.I)\n"
    "def f(x): return [A['k'], sorted(A[2]), R.findall('aA')]",
    "helpers": "def even(n): return n == 0 or odd(n - 1)\ndef odd(n): return n > 0 and even(n - 1)\nf = even",
    "closure": "def make(k):\n    def inner(x):\n        return f'''{x * k}\n        kept'''\n"
    "    return inner\nf = make(7)",
    "default": "k = 1\ndef f(x, k=k, *, j=[k]): return [x + k, j]\nk = 2",
    "lambda": "k = 3\nf = lambda x: [x * k for _ in range(2)]",
    "partial": "import functools\ndef g(x, k): return x * k\nf = functools.partial(g, k=5)",
    "decorated": "import functools\n@functools.cache\ndef g(x): return x + 1\ndef f(x): return g(x)",
}


@pytest.mark.parametrize("source", CELLS.values(), ids=CELLS)
def test_it_computes_the_same_in_another_process(tmp_path, source):
    function = cell(source)
    reference, files = carried(function, tmp_path)
    file, name = reference.split(":")
    result = subprocess.run(
        [sys.executable, "-S", "-c", f"{files[file]}\nprint(repr({name}(4)))"], capture_output=True, text=True
    )
    assert result.stdout == f"{function(4)!r}\n", result.stderr + files[file]
    # Running the cell again, further down and with a comment, is no change to the experiment.
    assert carried(cell(f"\n# again\n{source}", "<cell 9>"), tmp_path) == (reference, files)


def test_a_changed_constant_is_a_changed_file(tmp_path):
    assert len({str(carried(cell(f"k = {k}\ndef f(x): return k"), tmp_path)) for k in (1, 2)}) == 2


def test_a_function_of_a_module_is_named_and_a_stray_module_goes_along(tmp_path, monkeypatch):
    (tmp_path / "stray_rewards.py").write_text("import stray_helper\ndef f(): ...")
    (tmp_path / "stray_helper.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    function = __import__("stray_rewards").f
    assert carried(function, tmp_path) == ("stray_rewards:f", {})
    assert set(carried(function, tmp_path / "elsewhere")[1]) == {"stray_rewards.py", "stray_helper.py"}
    assert carried(functools.reduce, tmp_path)[1] == {}


def test_what_cannot_go_to_another_process_is_named(tmp_path):
    lock = threading.Lock()
    with pytest.raises(
        SpecError, match=r"^spec\.environments\[0\]\.rewards\[0\]: uses lock, which holds a lock"
    ):
        grpo.build(
            model="a/b", environments=[{"name": "e", "dataset": {"path": "x"}, "rewards": [lambda: lock]}]
        )
    with pytest.raises(SpecError, match="source of reward cannot be found"):
        carried(eval("lambda: 1"), tmp_path)
