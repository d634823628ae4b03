import harness
import pytest
import urllib3

from grpo.clients.archives import Archives
from grpo.rollout import archives

NAME = f"packages-{'0' * 64}"


@pytest.fixture
def url(tmp_path):
    return harness.served(archives.create_app(tmp_path, "secret"))


def installed(folder, version):
    (folder / "grader").mkdir(parents=True)
    (folder / "grader/version").write_text(version)
    return folder


def test_every_pod_gets_the_packages_that_the_first_one_installed(url, tmp_path):
    client = Archives(url, "secret")
    assert not client.fetch(NAME, tmp_path / "third")
    client.share(NAME, installed(tmp_path / "first", "1"))
    client.share(NAME, installed(tmp_path / "second", "2"))
    assert client.fetch(NAME, tmp_path / "third")
    assert [file.read_text() for file in tmp_path.glob("*/grader/version")] == ["1"] * 3


def test_only_packages_of_a_bounded_size_are_taken_and_only_with_the_token(url, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_PACKAGES_BYTES", 3)

    def put(name, token, body=b"x"):
        return urllib3.request(
            "PUT", f"{url}/archives/{name}", body=body, headers={"Authorization": token}
        ).status

    assert put(NAME, "Bearer wrong") == 401 and put(f"files-{'0' * 64}", "Bearer secret") == 422
    assert put(NAME, "Bearer secret", b"xxxx") == 413 and not harness.stored(tmp_path)
