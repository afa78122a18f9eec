"""examples/job_server.cc, driven over loopback."""
import os
import re
import resource
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

from scratch import ScratchTest

SERVER = Path(os.environ["EXAMPLES_DIR"]) / "job_server"
NEVER = 3_600_000  # A deadline that no test reaches.


class JobServerTest(ScratchTest):
    def setUp(self) -> None:
        super().setUp()
        self.server = subprocess.Popen([SERVER, "--threads", "2", "shop=15", "blog=1"],
                                       stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self.addCleanup(self.server.communicate)
        self.addCleanup(self.server.kill)
        self.port = int(self.server.stdout.readline().rsplit(":", 1)[1])

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def send(self, path: str, method: str = "GET") -> socket.socket:
        connection = self.connect()
        connection.sendall(f"{method} {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        return connection

    def reply(self, connection: socket.socket) -> tuple[int, str]:
        with connection, connection.makefile(newline="") as stream:
            head, body = stream.read().split("\r\n\r\n", 1)
        self.assertIn(f"Content-Length: {len(body)}", head.split("\r\n"))
        return int(head.split()[1]), body

    def get(self, path: str) -> tuple[int, str]:
        return self.reply(self.send(path))

    def metric(self, name: str, tenant: str) -> float:
        found = re.search(rf'^threadpool_{name}{{pool="/{tenant}"}} (.*)$', self.get("/metrics")[1], re.M)
        return float(found[1])

    def test_it_answers_and_counts_a_request(self) -> None:
        self.assertEqual(self.get(f"/shop/5/{NEVER}"), (200, "done"))
        while self.metric("running", "shop") != 0:
            pass
        self.assertGreaterEqual(self.metric("busy_time_seconds_total", "shop"), 0.005)
        self.assertEqual(self.metric("submitted_total", "blog"), 0)
        if shutil.which("promtool"):
            self.call("promtool", "check", "metrics", input=self.get("/metrics")[1])

    def test_a_request_that_misses_its_deadline_gets_504_running_or_queued(self) -> None:
        self.assertEqual(self.get("/shop/60000/20")[0], 504)
        holders = [self.send(f"/shop/60000/{NEVER}") for _ in range(2)]
        while self.metric("running", "shop") != 2:
            pass
        self.assertEqual(self.get("/shop/60000/20")[0], 504)
        for holder in holders:
            holder.close()

    def test_a_tenant_that_floods_gets_503_and_the_other_is_served(self) -> None:
        flood = [self.send(f"/blog/50/{NEVER}") for _ in range(200)]
        self.assertEqual(self.get(f"/shop/1/{NEVER}")[0], 200)
        statuses = [self.reply(connection)[0] for connection in flood]
        self.assertEqual(set(statuses), {200, 503})
        self.assertEqual(self.metric("shed_total", "blog"), statuses.count(503))
        self.assertEqual(self.metric("shed_total", "shop"), 0)

    def test_it_stops_only_after_answering_the_requests_that_it_has(self) -> None:
        with self.connect() as silent:
            pending = self.send(f"/shop/500/{NEVER}")
            while self.metric("submitted_total", "shop") == 0:
                pass
            self.server.send_signal(signal.SIGTERM)
            self.assertEqual(silent.recv(1), b"")
        self.assertEqual(self.reply(pending), (200, "done"))
        self.assertEqual(self.server.wait(60), 0)
        self.assertIn("with 0 tasks lost", self.server.stdout.read())

    def test_a_bad_request_gets_a_clear_error_and_the_server_goes_on(self) -> None:
        self.assertEqual(self.get("/nobody/1"), (404, "no such tenant"))
        for path in ["/shop", "/shop/x", "/shop/-1", "/shop/99999999", "/shop/1/soon"]:
            self.assertEqual(self.get(path)[0], 400)
        self.assertEqual(self.reply(self.send("/shop/1", "POST")), (400, "only GET and HEAD are served"))
        self.send(f"/shop/1/{NEVER}").close()
        self.assertEqual(self.get(f"/shop/0/{NEVER}")[0], 200)

    def test_head_gets_no_body_and_a_query_string_is_ignored(self) -> None:
        with self.send("/metrics", "HEAD") as connection, connection.makefile(newline="") as stream:
            self.assertRegex(stream.read(), r"(?s)^HTTP/1.1 200 .*Content-Length: [1-9]\d*\r\n\r\n\Z")
        self.assertEqual(self.get("/metrics?x=1")[0], 200)

    def test_it_pauses_while_it_has_no_descriptor_and_then_goes_on(self) -> None:
        limits = resource.prlimit(self.server.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(self.server.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        start = time.monotonic()
        waiting = self.send(f"/shop/1/{NEVER}")
        for _ in range(3):
            self.assertIn("cannot accept: Too many open files", self.server.stdout.readline())
        self.assertGreaterEqual(time.monotonic() - start, 0.1)
        resource.prlimit(self.server.pid, resource.RLIMIT_NOFILE, limits)
        self.assertEqual(self.reply(waiting), (200, "done"))

    def test_bad_arguments_are_named(self) -> None:
        self.assertIn("weight must be", self.call(SERVER, "shop=0", status=2))
        self.assertIn("no tenant", self.call(SERVER, status=2))
        self.assertIn("in use", self.call(SERVER, "--port", self.port, "shop=1", status=2))
