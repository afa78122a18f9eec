"""examples/storage_engine.cc, stopped under load."""
import os
import re
import signal
import subprocess
from pathlib import Path

from scratch import ScratchTest

ENGINE = Path(os.environ["EXAMPLES_DIR"]) / "storage_engine"


class StorageEngineTest(ScratchTest):
    def stop_under_load(self, number: signal.Signals) -> tuple[int, str, list[str]]:
        """Returns its status, its output and the rows that it acknowledged."""
        with subprocess.Popen([ENGINE, self.folder / "log"], stdout=subprocess.PIPE,
                              text=True) as engine:
            output = "".join(engine.stdout.readline() for _ in range(3000))
            engine.send_signal(number)
            output += engine.stdout.read()
        return engine.returncode, output, re.findall(r"^acknowledged (.*)\n", output, re.M)

    def logged(self) -> list[str]:
        return (self.folder / "log").read_text().splitlines()

    def test_it_stops_with_every_write_logged_and_committed(self) -> None:
        status, output, rows = self.stop_under_load(signal.SIGTERM)
        self.assertEqual(status, 0)
        self.assertGreaterEqual(len(rows), 3000)
        self.assertEqual(sorted(rows), sorted(self.logged()))
        self.assertIn(f"stopped: {len(rows)} writes, {len(rows)} rows", output)
        self.assertRegex(output, r"queries, \d+ partial: median [\d.]+ ms, p99 [\d.]+ ms")

    def test_an_acknowledged_write_is_in_the_log_even_after_a_kill(self) -> None:
        _, _, rows = self.stop_under_load(signal.SIGKILL)
        self.assertGreaterEqual(len(rows), 3000)
        self.assertEqual(set(rows) - set(self.logged()), set())

    def test_a_write_that_fails_is_not_acknowledged(self) -> None:
        output = self.call(ENGINE, "/dev/full", 1, status=2)
        self.assertIn("No space left", output)
        self.assertNotIn("acknowledged", output)

    def test_bad_arguments_are_named(self) -> None:
        self.assertIn("no/where: No such file", self.call(ENGINE, "no/where", status=2))
        self.assertIn("usage", self.call(ENGINE, status=2))
