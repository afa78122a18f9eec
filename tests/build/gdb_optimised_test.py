"""The gdb script, on a program that is optimised and has libstdc++'s debugging containers."""
import gdb_test
from scratch import CXX, HERE, ROOT


class OptimisedGdbTest(gdb_test.GdbTest):
    def program(self) -> str:
        self.call(CXX, "-std=c++20", "-O2", "-g", "-D_GLIBCXX_DEBUG", f"-I{ROOT}", HERE / "hung.cc",
                  ROOT / "thread.cc", "-DFMT_HEADER_ONLY", "-pthread", "-o", "hung")
        return "./hung"
