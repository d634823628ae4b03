import functools
import http.server
import json
import os
import subprocess
import sys
import threading

import datasets
import pytest
from harness import jsonl

from grpo.env.datasets import read_table
from grpo.env.files import Files
from grpo.spec import SpecError
from grpo.spec.environment import Dataset

ROWS = [
    {"prompt": "one, or; two", "answer": "007", "level": 1},
    {"prompt": 'say "3"\nnow', "answer": "3", "level": 2},
]
CSV = 'prompt,answer,level\n"one, or; two",007,1\n"say ""3""\nnow",3,2\n'
COMMIT = "c" * 40


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    for name in ("HF_DATASETS_CACHE", "DOWNLOADED_DATASETS_PATH"):
        monkeypatch.setattr(datasets.config, name, tmp_path / "cache")


@pytest.fixture
def read(tmp_path):
    def read(path, content=None, revisions=None, **fields):
        if content is not None:
            (tmp_path / path).write_bytes(content if isinstance(content, bytes) else content.encode())
        dataset, files = Dataset(path=path, **fields), Files({}, tmp_path, tmp_path)
        table = read_table(dataset, "spec.dataset", None, files, {} if revisions is None else revisions)
        return [
            {"prompt": row.prompt, "answer": row.columns["solution"], "level": row.columns["level"]}
            for row in table.rows
        ]

    return read


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("a.jsonl", jsonl(ROWS)),
        ("a.json", jsonl(ROWS)),
        ("a.JSON", json.dumps(ROWS, indent=2)),
        ("a.jsonl", "".join(json.dumps(row, indent=2) for row in ROWS)),
        ("a.csv", CSV),
        ("a.csv", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", 'sep=;\nPrompt;ANSWER ;level\n"one, or; two";007;1\n;;\n"say ""3""\nnow";3;2'),
        ("a.tsv", 'prompt\tanswer\tlevel\t\none, or; two\t007\t1\t\n"say ""3""\nnow"\t3\t2\t\n'),
        ("a.csv", f"Sums, by level,,\n\n{CSV}\n,,\n"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(read, path, content):
    assert read(path, content) == ROWS
    assert read(path, limit=1)[0]["prompt"] == ROWS[0]["prompt"] and len(read(path, limit=1)) == 1


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("a.csv", CSV + "four,4\n", "a.csv line 5: has 2 cell(s), and the header has 3"),
        ("a.csv", CSV + "four, five,4,1\n", "line 5: has 4 cell(s)"),
        ("a.csv", CSV + '"four,4,1\n', "line 5: unexpected end of data"),
        ("a.csv", CSV + "Total,10,3\n", "line 5: is a row of totals"),
        ("a.csv", CSV + CSV, "line 5: repeats the header"),
        ("a.csv", CSV + ",4,1\n", "line 5 has no 'prompt'"),
        ("a.csv", "prompt,level,level\na,1,2", "more than one column is named 'level'"),
        ("a.csv", "prompt;answer\na;1,5", "line 2: the comma in 1,5 could mark decimals or thousands"),
        ("a.csv", "question;answer\na;1", "has no column 'prompt'; it has question, answer"),
        ("a.csv", "prompt\n\"[{'role': 'user', 'content': 'hi'}]\"", "line 2: a cell holds chat messages"),
        ("a.csv", "prompt\ncafé".encode("cp1252"), "is not UTF-8"),
        ("a.csv", "", "has no rows"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": "b"\n{"prompt": "c"}', "line 2: not JSON"),
        ("a.json", '[{"prompt": "a"},\n{"prompt": 3}]', "row 2: a prompt must be text"),
        ("a.parquet", "not that", "a.parquet cannot be read"),
        ("a.txt", "hi", "spec.dataset.format: is required"),
        ("./gone", None, "there is no file or folder"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(read, path, content, message):
    with pytest.raises(SpecError, match=r"^spec\.dataset") as error:
        read(path, content)
    assert message in str(error.value)


def test_parquet_and_saved_folders(read, tmp_path):
    rows = datasets.Dataset.from_list(ROWS)
    rows.to_parquet(tmp_path / "a.parquet")
    rows.to_parquet(tmp_path / "plain/train.parquet")
    datasets.DatasetDict(train=rows, other=rows.select([1])).save_to_disk(tmp_path / "saved")
    assert read("a.parquet") == read("plain") == read("saved") == ROWS
    assert read("plain", split="train[1:]") == read("saved", split="other") == ROWS[1:]


class Hub(http.server.SimpleHTTPRequestHandler):
    """The folder's files, plainly and as the dataset `team/sums` at its one commit."""

    def send_head(self):
        path = self.path.partition("?")[0]
        files = [
            {"type": "file", "path": name, "size": 1, "oid": "0"} for name in ("README.md", "rows.parquet")
        ]
        if "/resolve/" in path:
            self.path = "/" + path.partition(f"/resolve/{COMMIT}/")[2]
        elif path.startswith("/api/"):
            listing = "/tree/" in path or "/paths-info/" in path
            answer = files if listing else {"id": "team/sums", "sha": COMMIT, "siblings": []}
            self.send_response(200 if path.startswith("/api/datasets/team/sums") else 404)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())
            return None
        return super().send_head()

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def end_headers(self):
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{abs(hash(self.path))}"')
        super().end_headers()


@pytest.fixture
def url(tmp_path):
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Hub, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_url(read, tmp_path, url):
    (tmp_path / "rows.csv").write_text(CSV)
    assert read(f"{url}/rows.csv?download=1") == ROWS
    with pytest.raises(SpecError, match=r"gone\.csv cannot be read"):
        read(f"{url}/gone.csv")


def test_a_hub_dataset_is_read_by_config_and_split_and_pinned(tmp_path, url):
    datasets.Dataset.from_list(ROWS).to_parquet(tmp_path / "rows.parquet")
    card = "---\nconfigs:\n- config_name: hard\n  data_files:\n  - {split: dev, path: rows.parquet}\n---\n"
    (tmp_path / "README.md").write_text(card)
    code = """
from pathlib import Path
from grpo.env.datasets import Dataset, Files, read_table
dataset, revisions = Dataset(path="team/sums", config="hard", split="dev", revision="v1"), {}
table = read_table(dataset, "spec.dataset", None, Files({}, Path(), Path()), revisions)
print([row.columns["answer"] for row in table.rows], revisions)
"""
    variables = os.environ | {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "home")}
    result = subprocess.run(
        [sys.executable, "-c", code], env=variables, cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout == f"['007', '3'] {{'spec.dataset.path': '{COMMIT}'}}\n", result.stderr
