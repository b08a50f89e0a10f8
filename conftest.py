import os
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests' models are tiny, and run side by side

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


collect_ignore = [] if find_spec("ray") else ["tests/verl"]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.is_relative_to(config.rootpath / "tests/verl"):
            item.add_marker(pytest.mark.verl)


def attempts_to_leave():
    """Counted by the kernel, for every process in this network namespace: there is no route to anywhere."""
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    ipv6 = Path("/proc/net/snmp6")
    counts6 = dict(map(str.split, ipv6.read_text().splitlines())) if ipv6.exists() else {}
    return int(counts[names.index("OutNoRoutes")]) + int(counts6.get("Ip6OutNoRoutes", 0))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("verl"):
        if not find_spec("ray") or Path("/proc/net/route").read_text().count("\n") > 1:
            pytest.skip("Ray is started only by `make test-verl`, which leaves it no network")
        item.attempts = attempts_to_leave()
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    result = yield
    if item.get_closest_marker("verl"):
        assert attempts_to_leave() == item.attempts, "a process tried to reach another machine"
    return result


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


@pytest.fixture(params=["docker", "bubblewrap"])
def engine(request):
    return request.param


@pytest.fixture
def server():
    from helpers import ChatServer

    with ChatServer() as running:
        yield running
