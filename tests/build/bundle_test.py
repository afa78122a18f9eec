"""scripts/bundle. `scripts/test-bundles` also runs the unit tests on its output."""
import re

from scratch import CXX, ROOT, ScratchTest

SEVEN = {"likely.h", "concurrent_queue.h", "blocking_concurrent_queue.h", "thread.hh", "thread.cc",
         "threadpool.hh", "threadpool_trace.h"}


class BundleTest(ScratchTest):
    def bundle(self, *options: str) -> set[str]:
        self.call(ROOT / "scripts/bundle", *options, "src")
        return {path.relative_to(self.folder / "src").as_posix() for path in self.folder.glob("src/**/*.*")}

    def test_the_core_is_seven_files_and_makes_a_small_program(self) -> None:
        self.assertEqual(self.bundle("--core"), SEVEN)
        self.call(CXX, "-std=c++17", "-O2", "-s", "-Isrc", ROOT / "examples/hello.cc", "src/thread.cc",
                  "-lfmt", "-pthread")
        self.assertIn("42", self.call("./a.out"))
        self.assertLessEqual((self.folder / "a.out").stat().st_size, 270_000)

    def test_the_whole_has_each_header_that_the_docs_name_and_they_mix_in_any_order(self) -> None:
        headers = sorted(self.bundle() - SEVEN)
        pages = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
        self.assertLessEqual(set(re.findall(r"\bthreadpool/\w+\.hh", pages)), set(headers))
        for order in [headers + ["thread.cc"], reversed(headers)]:
            self.write("user.cc", "".join(f'#include "{header}"\n' for header in order))
            self.call(CXX, "-std=c++20", "-Isrc", "-fsyntax-only", "user.cc")

    def test_a_folder_that_cannot_be_written_is_a_clear_error(self) -> None:
        self.write("file", "")
        self.assertIn("cannot write", self.call(ROOT / "scripts/bundle", "file", status=1))
        self.assertIn("overwrite", self.call(ROOT / "scripts/bundle", ROOT, status=2))
