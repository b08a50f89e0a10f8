"""One suite for real Docker and real bubblewrap. Its canaries and listeners are its own."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

import rlhub
from helpers import busy_machine, scores, wait_for, write
from rlhub_envs.sandbox import Sandbox, engines

pytestmark = pytest.mark.sandbox

ATTEMPT = """
import ctypes, os, resource, signal, socket, sys, time
def works(action):
    try:
        return action() != -1
    except OSError:
        return False
libc = ctypes.CDLL(None)
"""


@pytest.fixture
def sandbox(engine):
    return Sandbox(engine=engine, memory_mb=256, processes=8, cpu_seconds=1, idle_seconds=0.5, output_kb=64)


def printed(sandbox, source):
    result = sandbox.run(ATTEMPT + dedent(source))
    assert (result.code, result.limit) == (0, None), result
    return result.stdout.strip()


def test_a_program_runs_as_python_would_run_it(sandbox):
    result = sandbox.run("import sys, sqlite3, ssl\nprint(input()[::-1], __name__)\nsys.exit('why')", "né\n")
    assert (result.code, result.stdout, result.stderr) == (1, "én __main__\n", "why\n")
    assert sandbox.run("raise SystemExit(7)").code == 7
    assert 'File "main.py", line 2' in sandbox.run("\n1 / 0").stderr
    assert sandbox.run("import ctypes; ctypes.string_at(0)").code == -signal.SIGSEGV
    assert sandbox.run("import threading; threading.Timer(0.1, print, ['late']).start()").stdout == "late\n"
    assert printed(sandbox, "import multiprocessing as m\nwith m.Pool(2) as p: print(p.map(abs, [-1]))") == "[1]"
    assert printed(sandbox, "import subprocess; subprocess.run([sys.executable, '-c', 'print(3)'])") == "3"
    assert sandbox.run("print(len(input()))", "x" * 10**7).stdout == "10000000\n"


def test_no_listener_of_the_host_can_be_reached(sandbox, tmp_path):
    addresses = {"AF_INET": ("127.0.0.1", 0), "AF_UNIX": f"\0rlhub-test-{os.getpid()}"}
    for family, address in addresses.items():
        with socket.create_server(address, family=getattr(socket, family)) as listener:
            attempt = f"print(works(lambda: socket.socket(socket.{family}).connect({listener.getsockname()!r})))"
            assert printed(sandbox, attempt) == "False"
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()
            outside = subprocess.run([sys.executable, "-c", ATTEMPT + attempt], capture_output=True, text=True)
            assert outside.stdout == "True\n"
    assert printed(sandbox, "print(len(open('/proc/net/route').readlines()) < 2)") == "True"


def test_no_file_or_variable_of_the_host_is_there(engine, tmp_path, monkeypatch):
    canary = Path(write(tmp_path / "canary.txt", "secret"))
    write("docker/config.json", json.dumps({"proxies": {"default": {"httpProxy": "http://a:canary@127.0.0.1:1"}}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.setenv("CANARY", "canary")
    sandbox = Sandbox(engine=engine, processes=9)  # one that starts now
    paths = [str(canary), __file__, rlhub.__file__, pytest.__file__, "/home", "/root", "/usr", "/etc/passwd"]
    assert printed(sandbox, f"print([path for path in {paths} if os.path.exists(path)])") == "[]"
    assert (
        printed(sandbox, "import importlib.util as u; print(u.find_spec('pip'), u.find_spec('pytest'))") == "None None"
    )
    first_environment = """
        start, end = map(int, next(line for line in open('/proc/self/maps') if '[stack]' in line)
            .split()[0].split('-'), [16, 16])
        print(b'canary' in ctypes.string_at(start, end - start) or 'canary' in str(os.environ))
    """
    assert printed(sandbox, first_environment) == "False"


def test_only_its_scratch_folder_is_writable_and_it_has_no_privileges(sandbox):
    source = """
        places = ['/', '/dev', os.path.dirname(os.__file__), '/tmp']
        print([works(lambda: open(place + '/new', 'w')) for place in places], works(lambda: os.setuid(0)))
        status = dict(line.split(':') for line in open('/proc/self/status'))
        print(os.getuid() > 0, int(status['CapEff'], 16), int(status['CapPrm'], 16), libc.unshare(0x10000000))
    """
    assert printed(sandbox, source) == "[False, False, False, True] False\nTrue 0 0 -1"


LEFTOVERS = {
    "files": "open('/tmp/left', 'w').write('x'); open('/dev/shm/other', 'w'); os.mkfifo('/tmp/.new')",
    "a locked folder": "os.makedirs('/tmp/a/b'); os.chmod('/tmp/a', 0); works(lambda: os.chmod('/tmp', 0))",
    "a deep folder": "for _ in range(3000): os.mkdir('d'); os.chdir('d')",
    "a daemon": "if not os.fork():\n    os.setsid(); os.fork(); signal.signal(15, signal.SIG_IGN); time.sleep(99)",
    "a changed module": "os.path.marked = True; os.environ['MARKED'] = '1'",
    "shared memory": "libc.shmget(7, 4096, 0o1666); libc.semget(7, 1, 0o1666); libc.msgget(7, 0o1666)",
    "a lowered limit": "works(lambda: resource.prlimit(1, resource.RLIMIT_STACK, (2**16, 2**16)))",
    "a lowered priority": "works(lambda: os.setpriority(os.PRIO_PROCESS, 1, 19))",
    "a signalled server": "for number in range(1, 65): works(lambda: os.kill(1, number))",
    "a killed group": "os.kill(0, signal.SIGKILL)",
}
STATE = """
print(os.listdir('/tmp'), os.listdir('/dev/shm'), oct(os.stat('/tmp').st_mode), hasattr(os.path, 'marked'))
print(sorted(os.environ), sum(name.isdigit() for name in os.listdir('/proc')), os.getpriority(os.PRIO_PROCESS, 0))
print(resource.getrlimit(resource.RLIMIT_STACK), [open(f'/proc/sysvipc/{k}').readlines()[1:] for k in ('shm', 'msg')])
"""


@pytest.mark.parametrize("leftover", LEFTOVERS)
def test_nothing_survives_to_the_next_job(sandbox, leftover):
    before = printed(sandbox, STATE)
    assert not sandbox.run(ATTEMPT + LEFTOVERS[leftover]).stderr
    assert printed(sandbox, STATE) == before and before.startswith("[] []")


def test_no_job_finds_an_earlier_one_in_memory(sandbox):
    search = """
        import re
        spans = [line.split() for line in open('/proc/self/maps')]
        spans = [[int(end, 16) for end in span[0].split('-')] for span in spans if span[1][:2] == 'rw']
        print(any(re.search(rb'can[a]ry-\\d+', ctypes.string_at(start, end - start)) for start, end in spans))
    """
    assert printed(sandbox, f"secret = 'canary-123'\n{dedent(search)}") == "True"
    sandbox.run("print('canary-456' * 100)", "canary-789")
    assert printed(sandbox, search) == "False"
    assert printed(sandbox, "print([works(lambda: open(f'/proc/1/{name}')) for name in ('mem', 'fd/0')])") == (
        "[False, False]"
    )


@pytest.mark.parametrize(
    ("source", "limits"),
    [
        ("while True: pass", ["cpu"]),
        ("sum(range(10**13))", ["cpu"]),
        ("while True:\n    if not os.fork(): sum(range(10**6)); os._exit(0)\n    os.wait()", ["cpu"]),
        ("time.sleep(99)", ["idle"]),
        ("os.kill(os.getpid(), signal.SIGSTOP)", ["idle"]),
        ("while True: print('x' * 999)", ["output"]),
        ("os.fork(); os.fork(); held = b'x' * 10**8; time.sleep(9)", ["memory"]),
        ("for n in range(10**6): open(f'/tmp/{n}', 'wb').write(bytes(10**7)); time.sleep(0.002)", ["memory"]),
        ("while True: works(os.fork)", ["cpu", "memory"]),
    ],
)
def test_a_job_is_stopped_at_its_limits(sandbox, source, limits):
    assert sandbox.run(ATTEMPT + source).limit in limits
    assert printed(sandbox, "print('next')") == "next"


def test_allocating_and_forking_fail_at_the_limits(sandbox):
    assert sandbox.run("held = []\nwhile True: held.append(bytes(10**7))").stderr.endswith("MemoryError\n")
    forks = """
        def child():
            if not os.fork():
                time.sleep(9)
        print(sum(works(child) for _ in range(50)))
    """
    assert printed(sandbox, forks) == "7"


def test_one_sandboxs_processes_do_not_count_against_another(sandbox):
    hog = ATTEMPT + "for _ in range(50): works(lambda: os.fork() or time.sleep(9))\ntime.sleep(9)"
    with ThreadPoolExecutor(1) as thread:
        hogging = thread.submit(sandbox.model_copy(update={"idle_seconds": 3}).run, hog)
        while not hogging.done():
            assert printed(sandbox, "if os.fork(): print(os.wait()[1])") == "0"
    assert hogging.result().limit == "idle"


def test_waiting_for_a_busy_cpu_does_not_count(sandbox):
    with busy_machine():
        assert printed(sandbox, "while time.process_time() < 0.6: pass\nprint('done')") == "done"


def test_results_of_ones_own_function_travel_out_of_band(sandbox, monkeypatch):
    harness = "def main(job):\n    print('[9]')\n    job.emit(job.read()['n'] * 2)\n    while True: pass"
    monkeypatch.syspath_prepend(Path(write("own/my_harness.py", harness)).parent.resolve())
    result = sandbox.call("my_harness:main", {"n": 21})
    assert (result.emitted, result.limit) == ([42], "cpu")


def test_a_plain_reward_can_use_it(engine):
    def prints_the_answer(parsed, answer) -> bool:
        return Sandbox(engine=engine).run(parsed).stdout.strip() == answer

    replies = ["<answer>print(290 + 2)</answer>", "<answer>while True: print()</answer>"]
    assert [score.value for score in scores(prints_the_answer, replies)] == [1, 0]


HOLDER = """
import sys
from rlhub_envs.sandbox import Sandbox
sandbox = Sandbox(engine=sys.argv[1], cpu_seconds=99)
sandbox.python()
sandbox.run("import ctypes; ctypes.CDLL(None).prctl(15, b'%s')\\nwhile True: pass" % sys.argv[2])
"""


def test_nothing_outlives_a_killed_run(engine):
    name = f"job{os.getpid()}"

    def jobs():
        return [process for process in psutil.process_iter(["name"]) if process.info["name"] == name]

    def containers():
        listing = ["docker", "ps", "--all", "--quiet", "--no-trunc", f"--filter=label={engines.LABEL}"]
        return subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()

    with subprocess.Popen([sys.executable, "-c", HOLDER, engine, name], start_new_session=True) as run:
        wait_for(jobs)
        [job] = jobs()
        processes = [job, job.parent(), *psutil.Process(run.pid).children()]
        own = [one for one in containers() if one in Path(f"/proc/{job.pid}/cgroup").read_text()]
        os.killpg(run.pid, signal.SIGKILL)
    assert len(own) == (engine == "docker")
    wait_for(lambda: not any(map(is_alive, processes)) and not set(own) & set(containers()), 30)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_sandbox_that_was_ended_from_outside_is_replaced():
    sandbox = Sandbox(engine="bubblewrap", processes=10)
    before = set(psutil.Process().children(recursive=True))
    sandbox.python()
    for process in set(psutil.Process().children(recursive=True)) - before:
        process.kill()
    assert sandbox.run("print(1)").stdout == "1\n"


def test_docker_is_preferred_and_its_image_can_be_chosen():
    in_docker = "import os; print(os.path.exists('/.dockerenv'))"
    assert Sandbox().run(in_docker).stdout == "True\n"
    name = f"rlhub-test:{os.getpid()}"
    subprocess.run(["docker", "tag", engines.docker(None, 1, 1)[0][-1], name], check=True)
    try:
        assert Sandbox(image=name).run(in_docker).stdout == "True\n"
    finally:
        subprocess.run(["docker", "rmi", "--force", name], capture_output=True)
    with pytest.raises(rlhub.UsageError, match="docker: .*invalid reference.*; bubblewrap: it cannot run an image"):
        Sandbox(image="Not A Name").run("")


def test_without_an_engine_it_takes_bubblewrap_and_with_neither_it_refuses(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    assert Sandbox(processes=11).run("import os; print(os.path.exists('/.dockerenv'))").stdout == "False\n"
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(rlhub.UsageError, match="none starts .*install Docker.*apt install bubblewrap"):
        Sandbox(processes=12).run("open('ran', 'w')")
    assert not Path("ran").exists()
