"""The examples, run as a user runs them, and the Prometheus text as promtool reads it."""
import json
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

from scratch import ROOT, ScratchTest

EXAMPLES = Path(os.environ["EXAMPLES_DIR"])


def totals(output: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) +(\w+)$", output, re.M))


class ExamplesTest(ScratchTest):
    def test_checksum_agrees_with_wc_on_the_system_headers(self) -> None:
        wc = self.call("sh", "-c", "find /usr/include/ -type f -exec cat {} + | wc -lc").split()
        found = totals(self.call(EXAMPLES / "checksum"))
        self.assertEqual([found["lines"], found["bytes"]], wc)
        self.assertEqual(found["completed"], found["files"])

    def test_checksum_names_what_it_cannot_read_and_goes_on(self) -> None:
        self.write("in/good", "a")
        self.write("in/secret", "b\n")
        self.write("in/closed/file", "c\n")
        for name in ["in/secret", "in/closed"]:
            (self.folder / name).chmod(0)
            self.addCleanup((self.folder / name).chmod, 0o700)
        self.folder.chmod(0o755)
        shutil.copy(EXAMPLES / "checksum", self.folder)
        not_root = {"user": 65534} if os.geteuid() == 0 else {}
        output = self.call("./checksum", "in", status=1, **not_root)
        self.assertIn("cannot read in/secret: Permission denied", output)
        self.assertIn("cannot read in/closed: Permission denied", output)
        self.assertEqual(totals(output)["checksum"], "af63dc4c8601ec8c")  # FNV-1a of "a".

    def test_checksum_refuses_a_missing_folder(self) -> None:
        self.assertIn("nowhere: No such file", self.call(EXAMPLES / "checksum", "nowhere", status=2))

    def test_checksum_writes_a_timeline_of_every_file(self) -> None:
        for name in ["in/a/one", "in/a/two", "in/<b>/three"]:
            self.write(name, name)
        self.call(EXAMPLES / "checksum", "--timeline", "trace.json", "in")
        events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]
        self.assertCountEqual([e["name"] for e in events if e["ph"] == "X"], ["a", "a", "<b>"])
        self.call(EXAMPLES / "checksum", "in", "--timeline", "picture.svg")
        self.assertIn("3 tasks", "".join(ElementTree.parse(self.folder / "picture.svg").getroot().itertext()))
        self.assertIn("no/where", self.call(EXAMPLES / "checksum", "--timeline", "no/where", status=2))
        self.assertIn("usage", self.call(EXAMPLES / "checksum", "--timeline", status=2))

    def test_checksum_shows_progress_on_a_terminal(self) -> None:
        self.write("in/one", "1")
        ours, theirs = pty.openpty()
        with open(ours, "rb", 0) as screen, open(theirs, "wb", 0) as terminal:
            subprocess.run([EXAMPLES / "checksum", self.folder / "in"], stdout=subprocess.DEVNULL,
                           stderr=terminal, check=True, timeout=60)
            terminal.write(b"\n")
            self.assertIn(b" of 1 files", screen.readline())

    def test_the_short_examples_give_their_answers(self) -> None:
        for name, answer in [("hello", "42"), ("task_group", "6765"), ("parallel", "3.14159"),
                             ("fan_out", "timed out\nwithin a minute: 406 rows, and 0 tasks lost"),
                             ("coroutine", "resumed on C0"),
                             ("find_order_bug", "does so again.\nOn a strand, none"),
                             ("stall_alarm", '3 "reply"')]:
            self.assertIn(answer, self.call(EXAMPLES / name))

    def test_other_libraries_run_on_the_pool(self) -> None:
        for name in ["fftw", "eigen", "libjxl", "httplib"]:
            with self.subTest(name):
                if not (EXAMPLES / name).exists():
                    self.skipTest(f"{name} is not installed")
                self.assertIn("ran on the pool", self.call(EXAMPLES / name))

    def test_the_readme_shows_hello(self) -> None:
        self.assertIn((ROOT / "examples/hello.cc").read_text(), (ROOT / "README.md").read_text())

    def test_promtool_accepts_the_text(self) -> None:
        if not shutil.which("promtool"):
            self.skipTest("promtool is not installed")
        text = self.call(EXAMPLES / "load_phases", "--prometheus")
        self.assertIn("threadpool_", text)
        self.call("promtool", "check", "metrics", input=text)
