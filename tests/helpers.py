import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from textwrap import dedent

import rlhub

ROOT = Path(__file__).resolve().parent.parent
RLHUB = [sys.executable, "-m", "rlhub"]


def cli(*arguments, status=0, env=None):
    done = subprocess.run(
        [*RLHUB, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), timeout=2400
    )
    assert done.returncode == status, done.stderr
    return done


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8", newline="")
    return name


def write_lines(name, rows):
    return write(name, "".join(json.dumps(row) + "\n" for row in rows))


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def sums(count=30):
    return write("sums.csv", "id,prompt,answer\n" + "".join(f"t{n},What is {n}+{n}?,{2 * n}\n" for n in range(count)))


def scores(reward, replies, answer="292", overrides=None, **keys):
    """One group's scores, through the public function."""
    write_lines("one.jsonl", [{"id": "t", "prompt": "?", "answer": answer}])
    groups = [{"task": "t", "replies": replies}]
    return rlhub.score("dataset", groups, data="one.jsonl", reward=reward, overrides=overrides, **keys)[0].scores


def tagged(*answers):
    return [f"<answer>{answer}</answer>" for answer in answers]


def statuses(group):
    return [score.status for score in group]


def values(group):
    return [score.value for score in group]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


@contextmanager
def busy_machine():
    """Three endless loops for each core."""
    loops = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(3 * os.cpu_count())]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


def fenced(*sources):
    return [f"```python\n{dedent(source).strip()}\n```" for source in sources]


class ChatServer(ThreadingHTTPServer):
    """A loopback server that speaks chat completions. `answer` gives text, a choice, or (status, headers, body)."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.answer = lambda request: "<answer>0</answer>"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def handle_error(self, *_):
        """Tests kill clients in mid-request."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"headers": dict(self.headers), "at": time.monotonic()})
        answer = self.server.answer(request)
        if isinstance(answer, str):
            answer = {"message": {"content": answer}, "finish_reason": "stop"}
        status, headers, body = (200, {}, json.dumps({"choices": [answer]})) if isinstance(answer, dict) else answer
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
