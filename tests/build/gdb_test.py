"""The gdb script, on a live process and on its core file."""
import os
import re
import shutil

from scratch import ROOT, ScratchTest

GDB = ["gdb", "-nx", "-batch", "-ex", f"source {ROOT}/gdb/threadpool_gdb.py"]


class GdbTest(ScratchTest):
    def program(self) -> str:
        return os.environ["HUNG"]

    def check(self, output: str) -> None:
        paused, stuck = re.split(r"^Pool ", output, flags=re.M)[1:]
        self.assertRegex(paused, r'^"paused\{\}" at 0x\w+: paused\n  submitted 5, queued 5, running 0,')
        self.assertRegex(stuck, r'^"stuck\{\}" at 0x\w+: open\n  submitted 3, queued 1, running 1, completed 1,')
        self.assertRegex(stuck, r"workers 1, max_threads 1, blocked 1\n  worker 0, thread \d+: running\n")
        self.assertRegex(stuck, r'task \d+ "two\\n\\"lines\\"" \(.*hung.cc:\d+\), priority 0: running on worker 0')
        self.assertRegex(stuck, r'"coroutine" .*: suspended\n')
        self.assertRegex(stuck, r'"behind" .*, priority 7: queued\n')

    def test_a_live_process_and_its_core(self) -> None:
        if not shutil.which("gdb"):
            self.skipTest("gdb is not installed")
        hung = self.program()
        self.check(self.call(*GDB, "-ex", "break ready_for_debugger", "-ex", "run", "-ex", "gcore core",
                             "-ex", "info threadpool", hung))
        self.check(self.call(*GDB, "-ex", "info threadpool", hung, "core"))
        self.assertIn("needs a process", self.call(*GDB, "-ex", "info threadpool", hung, status=1))
