import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests' models are tiny, and run side by side

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from tiny import save_model

    return save_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def public_data():
    if not (folder := os.environ.get("RLHUB_TEST_DATA")):
        pytest.skip("RLHUB_TEST_DATA does not name the folder of public data")
    return Path(folder)


@pytest.fixture
def server():
    from helpers import ChatServer

    with ChatServer() as running:
        yield running
