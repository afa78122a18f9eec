"""scripts/layers, on copies of the library that each break one of its rules."""
import shutil
import sys

from scratch import ROOT, ScratchTest


class LayersTest(ScratchTest):
    def complaint_about(self, name: str, added: str) -> str:
        shutil.copytree(ROOT / "threadpool", self.folder / "threadpool", dirs_exist_ok=True)
        self.write(f"threadpool/{name}", (ROOT / "threadpool" / name).read_text() + added)
        return self.call(sys.executable, str(ROOT / "scripts/layers"), ".", status=1)

    def test_each_fault_is_named(self) -> None:
        sleep = "void f() {\n    { const Blocking earlier; }\n    mutex_.wait_until(signal, time);\n}\n"
        for name, added, complaint in [
            ("src/sched/worker.hh", '#include "../lending/lender.hh"\n', "is in the core"),
            ("src/sched/worker.hh", '#include "../../limit.hh"\n', "is in the core"),
            ("executor.hh", '#include "detail/async/timer.hh"\n', "is in the core"),
            ("src/async/tracer.hh", '#include "../workloads/limit.hh"\n', "not below it"),
            ("src/queue/segment.hh", '#include "../sched/waker.hh"\n', "not below it"),
            ("future.hh", '#include "src/sync/mutex.hh"\n', "not installed"),
            ("src/fork_join/join.hh", sleep, "sleeps outside a Blocking scope"),
            ("src/sched/worker_set.hh", "void f() {\n    nap(time);\n}\n", "sleeps outside"),
            ("src/sched/pacer.hh", "constexpr std::chrono::microseconds pause{3};\n", "timing.hh"),
            ("coroutine.hh", "struct A {\n    bool await_suspend(int);\n};\n", "await_suspend"),
        ]:
            with self.subTest(added):
                found = self.complaint_about(name, added).splitlines()
                self.assertEqual(len(found), 1)
                self.assertIn(complaint, found[0])
