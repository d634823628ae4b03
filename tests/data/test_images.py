"""Images as datasets hold them, and as the model then gets them."""

import base64
import functools
import struct
import threading
import zlib
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import datasets
import harness
import pyarrow as pa
import pytest
import seeing_model
import tiny_model
from PIL import Image
from pyarrow import parquet
from seeing_model import encoded, noise

from grpo.env.workload import Workload
from grpo.images import marks
from grpo.images.pictures import opened, picture_of
from grpo.spec import SpecError

FIRST, SECOND = encoded(noise(0)), encoded(noise(1))
NAMES = [marks.named(picture_of(each, None).name) for each in (FIRST, SECOND)]


@pytest.fixture(scope="module")
def seeing(tmp_path_factory):
    return seeing_model.save(tmp_path_factory.mktemp("seeing"))


@pytest.fixture
def load(seeing, tmp_path):
    (tmp_path / "data/pictures").mkdir(parents=True)
    for name, content in (("a.png", FIRST), ("b b.png", SECOND)):
        (tmp_path / "data/pictures" / name).write_bytes(content)

    def load(rows, model=seeing, dataset=None, **changes):
        if not isinstance(rows, str):
            (tmp_path / "data/rows.jsonl").write_text(harness.jsonl(rows))
        path = f"data/{rows if isinstance(rows, str) else 'rows.jsonl'}"
        environment = {
            "dataset": {"path": path, **(dataset or {})},
            "evalDataset": None,
            "rewards": [{"builtin": "length", "args": {"maxTokens": 4}}],
        }
        workload = Workload(
            harness.spec(model=model, environment=environment, **changes), tmp_path, tmp_path / "s", {}
        )
        workload.pool.close()
        return workload

    return load


def first_row(workload):
    table = workload.environments[0].train
    return table.opened(table[0], workload.new_album())


def text_of(workload):
    return marks.texts_of(first_row(workload).prompt)[-1]


def user(*parts):
    return [
        {
            "role": "user",
            "content": [{"type": "text", "text": each} if isinstance(each, str) else each for each in parts],
        }
    ]


BOTH, A, B = f"is {NAMES[0]} like {NAMES[1]}?", "pictures/a.png", "pictures/b b.png"
AS_BASE64 = base64.b64encode(SECOND).decode()


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "is <image> like <image>?", "images": [A, B]},
        {"prompt": "is <image> like <image>?", "Image": [{"path": A, "bytes": None}, AS_BASE64]},
        {
            "prompt": [{"role": "user", "content": "is <image> like <image>?"}],
            "images": [{"image": A}, marks.data_url(SECOND)],
        },
        {
            "prompt": user("is ", {"type": "image", "text": None}, " like ", {"type": "image"}, "?"),
            "images": [A, B],
        },
        {"prompt": user("is ", {"type": "image", "image": A}, " like ", {"image": B}, "?")},
        {
            "prompt": user(
                "is <image> like ", {"type": "image_url", "image_url": {"url": marks.data_url(SECOND)}}, "?"
            ),
            "image": A,
        },
        {
            "prompt": user(
                "is ",
                {"type": "input_image", "image_url": A},
                " like ",
                {"type": "image", "source": {"type": "base64", "data": AS_BASE64}},
                "?",
            )
        },
    ],
)
def test_each_way_of_writing_images_gives_the_same_prompt(load, row):
    assert text_of(workload := load([row])) == BOTH and workload.inputs.images


def test_files_as_other_tools_save_them(load, tmp_path):
    folder, text = tmp_path / "data", "is <image> like <image>?"
    datasets.Dataset.from_dict({"problem": [text], "images": [[noise(0), noise(1)]]}).to_parquet(
        folder / "easy.parquet"
    )
    verl = {
        "prompt": [[{"role": "user", "content": text}]],
        "images": [[{"bytes": FIRST}, {"bytes": SECOND}]],
    }
    parquet.write_table(pa.table(verl), folder / "verl.parquet")
    datasets.Dataset.from_dict({"prompt": ["what?"], "picture": [noise(0)]}).save_to_disk(folder / "saved")
    (folder / "rows.csv").write_text(f"prompt;images\n{text};{[A, B]}\n")
    assert text_of(load("easy.parquet", dataset={"promptField": "problem"})) == BOTH
    assert text_of(load("verl.parquet")) == text_of(load("rows.csv")) == BOTH
    row = first_row(load("saved", dataset={"imageField": "picture"}))
    assert (row.prompt, row.columns["picture"]) == (f"{NAMES[0]}what?", marks.data_url(FIRST))


def test_an_image_at_a_url_is_downloaded_once(load, tmp_path):
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "data")
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    with pytest.raises(SpecError, match=r"line 1 cannot be used: its image .*/none\.png cannot be used"):
        load([{"prompt": "?", "image": f"{url}/none.png"}])
    workload = load([{"prompt": "?", "image": f"{url}/pictures/b%20b.png"}])
    server.shutdown()
    server.server_close()
    assert text_of(workload) == f"{NAMES[1]}?"


def rotated():
    (exif := Image.Exif())[0x0112] = 6
    return encoded(noise().rotate(90, expand=True), exif=exif)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (rotated(), noise()),
        (encoded(noise(), "WEBP", lossless=True), noise()),
        (encoded(Image.new("RGBA", (8, 8), (255, 0, 0, 0))), Image.new("RGB", (8, 8), "white")),
        (encoded(Image.new("P", (8, 8)), transparency=0), Image.new("RGB", (8, 8), "white")),
        (encoded(Image.new("LA", (8, 8), (0, 255))), Image.new("RGB", (8, 8), "black")),
        (encoded(Image.new("L", (8, 8), 128), "JPEG"), Image.new("RGB", (8, 8), (128,) * 3)),
        (encoded(Image.new("I;16", (8, 8), 100 * 257)), Image.new("RGB", (8, 8), (100,) * 3)),
        (encoded(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG"), Image.new("RGB", (8, 8), "red")),
    ],
    ids=["exif", "webp", "alpha", "palette", "grey-alpha", "grey", "16-bit", "cmyk"],
)
def test_a_picture_is_upright_opaque_and_in_rgb(content, expected):
    image = opened(picture_of(content, None).content)
    assert (image.size, image.mode, image.tobytes()) == (expected.size, "RGB", expected.tobytes())
    assert not image.getexif()


def test_a_picture_keeps_its_bytes_unless_it_is_too_large():
    content = encoded(noise(0, 400, 100), "JPEG")
    assert picture_of(content, 40_000).content == content
    assert picture_of(content, 10_000)[2:] == (200, 50)


def claiming(width, height):
    """A PNG whose header promises more pixels than it has, so that decoding it would fail in another way."""
    header = b"IHDR" + struct.pack(">II", width, height) + FIRST[24:29]
    return FIRST[:12] + header + struct.pack(">I", zlib.crc32(header)) + FIRST[33:]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"image": "pictures/none.png"}, "its image pictures/none.png cannot be used: .*No such file"),
        ({"image": marks.data_url(FIRST[:200])}, "it is damaged"),
        ({"image": marks.data_url(encoded(noise(), "GIF"))}, "it is no PNG, JPEG or WebP file"),
        ({"image": marks.data_url(claiming(9000, 9000))}, "over the limit of 67,108,864 pixels"),
        ({"image": marks.data_url(claiming(90_000, 90_000))}, "over the limit of 67,108,864 pixels"),
        ({"image": marks.data_url(encoded(noise(0, 900, 2)))}, "aspect ratio"),
        ({"image": A, "prompt": "<image><image>"}, r"its text has 2 of <image>, and it has 1 image\(s\)"),
        (
            {"image": A, "prompt": "<|image_pad|>"},
            r"its text has <\|image_pad\|>, for which there is no image",
        ),
        ({"image": [A] * 65}, "more than the limit of 64 images"),
        ({"image": None, "prompt": "<image>?"}, "has no image in image, as other rows have"),
        ({"prompt": user({"type": "image"}, "?")}, "it has a part for an image, but no image"),
        ({"image": "0001"}, "has no image in image, as other rows have"),
        ({"image": A, "images": [B]}, "both image and images hold images"),
    ],
)
def test_a_row_that_cannot_be_used_stops_the_run_with_its_place(load, second, words):
    with pytest.raises(SpecError, match=rf"dataset: data/rows\.jsonl line 2 .*{words}"):
        load([{"prompt": "?", "image": A}, {"prompt": "?"} | second])


def test_nothing_is_taken_for_an_image_by_guessing(load, model, tmp_path):
    wrapped, rows = tiny_model.save_wrapped(tmp_path / "wrapped"), [{"prompt": "<image>?", "image": A}]
    gemma = seeing_model.save(tmp_path / "gemma", "gemma3")
    for workload in (
        load(rows, model),
        load(rows, wrapped, {"imageField": ""}),
        load([{"prompt": "<image>?", "image": "python:3.11"}], gemma),
    ):
        assert text_of(workload) == "<image>?" and not workload.inputs.images
    with pytest.raises(SpecError, match="models of type mistral3 cannot be trained on images"):
        load(rows, wrapped)
    for given, dataset in ((rows, {"imageField": "image"}), ([{"prompt": user({"type": "image"})}], None)):
        with pytest.raises(SpecError, match="it has an image, and the model has no vision tower"):
            load(given, model, dataset)


def test_a_changed_image_file_is_noticed_behind_a_cached_dataset(load, tmp_path, monkeypatch):
    monkeypatch.setattr("grpo.data.table.CACHED_BYTES", 0)
    monkeypatch.setattr("grpo.data.cache.root", lambda: tmp_path / "cache")
    before = load([{"prompt": "?", "image": A}]).inputs.hashes
    assert load("rows.jsonl").inputs.hashes == before
    (tmp_path / "data" / A).write_bytes(SECOND)
    assert load("rows.jsonl").inputs.hashes != before
    (tmp_path / "data" / A).write_bytes(b"")
    with pytest.raises(SpecError, match="is no PNG"):
        load("rows.jsonl")
