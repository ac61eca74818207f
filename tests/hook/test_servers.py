"""Real servers on loopback, paused and resumed under load."""

import contextlib
import http.client
import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.site import COMMAND, until

pytestmark = pytest.mark.slow

APP = """
    import asyncio, json, os, torch
    from concurrent.futures import ThreadPoolExecutor
    import tuned

    torch.set_num_threads(1)
    torch.backends.mkldnn.enabled = False
    a, b = torch.randn(48, 96).half(), torch.randn(96, 80).half()
    exact = (a[:, :, None].float() * b).sum(1)
    a @ b  # a warm-up, which under --preload comes before the fork
    pool = ThreadPoolExecutor(4, initializer=torch.set_num_threads, initargs=[1])

    def answer():
        torch.testing.assert_close((a @ b).float(), exact, atol=0.2, rtol=0.02)
        stats = tuned.stats()
        return json.dumps([os.getpid(), stats.tuned_calls, stats.bypassed["paused"]]).encode()

    def wsgi(request, start):
        start("200 OK", [])
        return [answer()]

    async def asgi(scope, receive, send):
        body = await asyncio.get_running_loop().run_in_executor(pool, answer)
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": body})
"""
SERVERS = {
    "uvicorn": ("service:asgi --fd {} --lifespan off --log-level warning", 1, 1),
    "gunicorn": ("service:wsgi --bind fd://{} --preload --workers 2 --threads 2", 2, 3),
}
"""Each one's arguments, the processes that answer, and all that have the hook."""
CLIENTS = 4


class Load:
    def __init__(self, address):
        self.address, self.answers, self.ended = address, [], threading.Event()

    def keep_asking(self):
        while not self.ended.wait(0.005):
            with contextlib.closing(http.client.HTTPConnection(*self.address, 120)) as server:
                server.request("GET", "/")
                response = server.getresponse()
                assert response.status == 200
                self.answers.append(json.loads(response.read()))

    def growth(self, workers):
        """Whether each worker's tuned calls, and its paused calls, grow from now on."""
        under_way = len(self.answers) + CLIENTS
        until(lambda: len(self.answers) > under_way, 120)
        first = len(self.answers) + CLIENTS

        def counts():
            by_pid = {}
            for pid, *calls in self.answers[first:]:
                by_pid.setdefault(pid, []).append(calls)
            is_enough = len(by_pid) == workers and min(map(len, by_pid.values())) >= 20
            return is_enough and by_pid

        by_pid = until(counts, 120)
        return {tuple(len(set(c)) > 1 for c in zip(*v, strict=True)) for v in by_pid.values()}


@contextlib.contextmanager
def under_load(address):
    load = Load(address)
    with ThreadPoolExecutor(CLIENTS) as clients:
        asking = [clients.submit(load.keep_asking) for _ in range(CLIENTS)]
        try:
            yield load
        finally:
            load.ended.set()
            for each in asking:
                each.result()


@pytest.mark.parametrize("server", SERVERS)
def test_no_request_fails(site, built_hook, has_a_winner, server):
    arguments, workers, programs = SERVERS[server]
    site.script(APP, "service.py")
    site.env |= {"HOME": str(site.folder), "XDG_RUNTIME_DIR": str(site.folder)}
    daemon, client = site.serve(), site.client()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", server, *arguments.format(listener.fileno()).split()]
        run = site.start(
            [*COMMAND, "run", "--", *command], cwd=site.folder, pass_fds=[listener.fileno()]
        )
        address = listener.getsockname()
    try:
        with under_load(address) as load:
            until(lambda: len({pid for pid, calls, _ in load.answers if calls}) == workers, 120)
            until(lambda: len(client.programs().programs) == programs)
            assert {p["command"] for p in site.json("ps")} == {f"python -m {server}"}
            assert load.growth(workers) == {(True, False)}

            assert [p["state"] for p in site.json("pause")] == ["paused"] * programs
            assert load.growth(workers) == {(False, True)}
            daemon.kill(), daemon.wait(), site.serve()
            until(lambda: len(client.programs().programs) == programs)
            assert load.growth(workers) == {(False, True)}

            assert [p["state"] for p in site.json("resume")] == ["active"] * programs
            assert load.growth(workers) == {(True, False)}
    finally:
        run.terminate()
        run.wait(60)
