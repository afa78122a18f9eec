"""scripts/layers, on copies of the library that each break one of its rules."""
import shutil
import sys

from scratch import ROOT, ScratchTest


class LayersTest(ScratchTest):
    def complaint_about(self, name: str, added: str) -> str:
        shutil.copytree(ROOT / "threadpool", self.folder / "threadpool", dirs_exist_ok=True)
        for header in ROOT.glob("*.h*"):
            shutil.copy(header, self.folder)
        self.write(f"threadpool/{name}", (ROOT / "threadpool" / name).read_text() + added)
        return self.call(sys.executable, str(ROOT / "scripts/layers"), ".", status=1)

    def test_each_fault_is_named(self) -> None:
        sleep = "void f() {\n    { const Blocking earlier; }\n    mutex_.wait_until(signal, time);\n}\n"
        for name, added, complaint in [
            ("pool/worker.hh", '#include "../lending/lender.hh"\n', "is in the core"),
            ("pool/worker.hh", '#include "../limit.hh"\n', "is in the core"),
            ("executor.hh", '#include "timers/alarm.hh"\n', "is in the core"),
            ("future/tracer.hh", '#include "../limit/limit.hh"\n', "not below it"),
            ("queue/segment_list.hh", '#include "../pool/waker.hh"\n', "not below it"),
            ("pool/worker.hh", '#include "waker.ipp"\n', "main file"),
            ("limit.hh", '#include "sync/mutex.hh"\n', "only for thread.cc"),
            ("pool/worker.hh", "#include <unistd.h>\n", "is for os/"),
            ("group/join.hh", sleep, "sleeps outside a Blocking scope"),
            ("pool/worker_set.hh", "void f() {\n    nap(time);\n}\n", "sleeps outside"),
        ]:
            with self.subTest(added):
                found = self.complaint_about(name, added).splitlines()
                self.assertEqual(len(found), 1)
                self.assertIn(complaint, found[0])
