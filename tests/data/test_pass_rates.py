import pytest
from harness import jsonl

from grpo.data.files import Files
from grpo.data.pass_rates import keep_within_range
from grpo.data.table import Table
from grpo.spec import SpecError
from grpo.spec.environment import Dataset

LINES = [
    {"environment": "e", "row": row, "pass_rate": rate} for row, rate in enumerate([0, 0.25, None, 0.75, 1])
]


def kept(folder, lines, **bounds):
    (folder / "rows.jsonl").write_text(jsonl({"prompt": str(n)} for n in range(5)))
    (folder / "rates.jsonl").write_text(jsonl(lines))
    files = Files({}, folder, folder / "files")
    dataset = Dataset(path="rows.jsonl", passRate={"file": "rates.jsonl", **bounds})
    keep_within_range(table := Table(dataset, "dataset", None, files, {}, folder), "e", files)
    return [table[position].index for position in range(len(table))]


def test_the_bounds_are_inclusive_and_a_row_without_a_score_is_left_out(tmp_path):
    other = {"environment": "other", "row": 9, "pass_rate": 0.5}
    assert kept(tmp_path, [other, *reversed(LINES)], min=0.25, max=0.75) == [1, 3]
    assert kept(tmp_path, LINES) == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (LINES[:3], "lacks 2 of the rows of the environment e, starting with rows.jsonl line 4"),
        ([*LINES, LINES[0]], "line 6: row: 0 has an earlier line too"),
        ([*LINES, {"row": 5, "pass_rate": 1}], "line 6: row: is 5"),
        ([LINES[0] | {"pass_rate": 50}], "line 1: pass_rate"),
        ([LINES[0] | {"dataset": "another"}], "is from other rows"),
        ([each | {"pass_rate": 1} for each in LINES], "0 of the 5 rows"),
    ],
)
def test_rates_that_do_not_fit_the_rows_are_refused(tmp_path, lines, words):
    with pytest.raises(SpecError, match=r"^dataset\.passRate") as error:
        kept(tmp_path, lines, max=0.9)
    assert words in str(error.value)
