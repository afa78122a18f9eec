"""The files, copied into someone else's tree and built by hand."""
import re
import shutil

from scratch import CXX, HERE, ROOT, ScratchTest, long_form, moodycamel_header

OPT_IN = ["threadpool/task_group.hh", "threadpool/parallel.hh", "threadpool/prometheus.hh",
          "threadpool/stop.hh", "threadpool/shared_threads.hh", "threadpool/limit.hh",
          "threadpool/future.hh", "threadpool/timers.hh", "threadpool/asio.hh",
          "threadpool/inspector.hh", "threadpool/workload.hh", "threadpool/pipeline.hh",
          "threadpool/graph.hh", "threadpool/per_thread.hh", "threadpool/testing.hh"]

APP_OUTPUT = ('threadpool: unhandled exception on thread "CH00": it is not a std::exception\n'
              "CH00 CH00\n")


def includes(*headers: str) -> str:
    return "".join(f'#include "{header}"\n' for header in headers)


class CopiedTest(ScratchTest):
    def setUp(self) -> None:
        super().setUp()
        copy = re.search(r"^cp -R (?:.*\\\n)*.*", (ROOT / "README.md").read_text(), re.M)
        self.call("bash", "-c", f"cd '{ROOT}' && " + copy[0].replace("your/src/", str(self.folder)))
        shutil.copytree(HERE / "consumer", self.folder, dirs_exist_ok=True)

    def compiles(self, source: str, *flags: str, status: int = 0) -> str:
        self.write("user.cc", source)
        return self.call(CXX, "-std=c++17", "-I.", "-Wall", "-Wextra", "-Werror", "-fsyntax-only",
                         *flags, "user.cc", status=status)

    def build_and_run(self, *arguments: str) -> str:
        self.call(CXX, "-std=c++17", "-I.", *arguments, "thread.cc", "-lfmt", "-pthread")
        return self.call("./a.out")

    def test_one_command_builds_it_with_no_generated_file(self) -> None:
        self.assertEqual(self.build_and_run("app.cc"), APP_OUTPUT)

    @long_form
    def test_any_config_h_names_threads_and_only_thread_cc_reads_it(self) -> None:
        self.write("config.h", "#error read by a header\n")
        self.call(CXX, "-std=c++17", "-I.", "-c", "app.cc")
        every = ["PTHREADS", "PTHREAD_SETNAME_NP", "PTHREAD_SET_NAME_NP", "PTHREAD_NP_H"]
        programs = set()
        for features in [[], every[:2], every]:
            self.write("config.h", "".join(f"#define HAVE_{name} 1\n" for name in features))
            programs.add(self.call(CXX, "-std=c++17", "-I.", "-E", "-P", "thread.cc"))
        self.assertEqual(len(programs), 1)  # So one build stands for all.
        self.assertEqual(self.build_and_run("app.o"), APP_OUTPUT)

    def test_thread_naming_follows_the_macros_of_config_h(self) -> None:
        self.write("pthread_np.h", "void pthread_set_name_np(pthread_t, const char*);\n")
        self.write("config.h", "#define HAVE_PTHREAD_NP_H 1\n#define HAVE_PTHREAD_SET_NAME_NP 1\n")
        self.call(CXX, "-std=c++17", "-I.", "-DTHREADPOOL_DETAIL_CORE_ONLY", "-c", "thread.cc")
        calls = re.findall(r"pthread_set_?name_np", self.call("nm", "-u", "thread.o"))
        self.assertEqual(calls, ["pthread_set_name_np"])

    @long_form
    def test_some_hooks_in_a_trace_header_or_before_the_include(self) -> None:
        self.write("both.cc", includes("trace.h", "app.cc"))
        for arguments in [['-DTHREADPOOL_TRACE_HEADER="trace.h"', "app.cc"], ["both.cc"]]:
            self.assertEqual(self.build_and_run(*arguments), "threw\nCH00 App:CH00\n")

    def test_no_header_includes_fmt_and_thread_cc_needs_no_more_than_fmt_5_has(self) -> None:
        self.write("fmt/format.h", "#error included by a header\n")
        self.compiles(includes("threadpool.hh", *OPT_IN))
        self.write("fmt/format.h", """
            #include <stdexcept>
            #include <string>
            namespace fmt {
            struct format_args {};
            struct format_error : std::runtime_error {};
            template <typename... Args> format_args make_format_args(const Args&...);
            std::string vformat(const char*, format_args);
            }""")
        self.compiles(includes("thread.cc"))

    def test_moodycamel_is_found_in_each_place_or_is_one_clear_error(self) -> None:
        search = self.call(CXX, "-xc++", "-E", "-v", "/dev/null").split("<...>")[1].split("End")[0]
        hidden = ["-nostdinc"]
        for number, original in enumerate(re.findall(r"^ (/.*)", search, re.M)):
            mirror = self.folder / f"system{number}"
            mirror.mkdir()
            for entry in (self.folder / original).iterdir():
                if not re.match("concurrentqueue|moodycamel", entry.name):
                    (mirror / entry.name).symlink_to(entry)
            hidden += ["-isystem", str(mirror)]

        errors = re.findall("error: .*", self.compiles(includes("app.cc"), *hidden, status=1))
        self.assertEqual(len(errors), 1)
        self.assertIn("libconcurrentqueue-dev", errors[0])
        for number, place in enumerate(["concurrentqueue", "concurrentqueue/moodycamel",
                                        "moodycamel", "."]):
            self.write(f"vendor{number}/{place}/concurrentqueue.h", moodycamel_header().read_text())
            self.compiles(includes("concurrent_queue.h"), *hidden, "-isystem", f"vendor{number}")

    def test_a_vendored_moodycamel_wins_over_the_systems(self) -> None:
        for place in [".", "moodycamel", "concurrentqueue", "concurrentqueue/moodycamel"]:
            self.write(f"{place}/concurrentqueue.h", "#error the vendored one\n")
            self.assertIn("the vendored one", self.call(
                CXX, "-std=c++17", "-I.", "-M", "threadpool/sync/item_ring.hh", status=1))
            (self.folder / place / "concurrentqueue.h").unlink()

    def test_users_keep_their_names_and_macros(self) -> None:
        names = "".join(f"struct {name} {{}};\n" for name in "Worker Counter Metrics Error".split())
        macros = "".join(f"#define {name} @\n" for name in "L LOG MS ESC RED rare usual".split())
        ours = includes("threadpool.hh", *OPT_IN, "threadpool/coroutine.hh", "app.cc")
        macros += "#define min(a, b) @\n#define max(a, b) @\n"  # As <windows.h> has them.
        headers = [*ROOT.glob("*.h*"), *ROOT.glob("threadpool/**/*.hh")]
        standard = {line for path in headers
                    for line in re.findall(r"^#include <[a-z_]+>\n", path.read_text(), re.M)}
        macros = "".join(sorted(standard)) + macros
        self.compiles(names + "namespace detail {}\n" + macros + ours, "-std=c++20")
        self.compiles(ours + names + "int detail;\n", "-std=c++20")

    def test_new_macros_have_our_prefix(self) -> None:
        self.write("user.cc", includes("threadpool.hh", *OPT_IN))
        defined = set()
        for line in self.call(CXX, "-std=c++17", "-I.", "-E", "-dD", "user.cc").splitlines():
            if marker := re.match(r'# \d+ "(.)', line):
                ours = marker[1] not in "/<"
            elif (macro := re.match(r"#define (?!THREADPOOL_)(\w+)", line)) and ours:
                defined.add(macro[1])
        self.assertEqual(defined, {"likely", "unlikely", "L_EXC"})

    def test_before_and_after_linux_fs_h(self) -> None:
        for order in [("linux/fs.h", "threadpool.hh"), ("threadpool.hh", "linux/fs.h")]:
            self.compiles(includes(*order) + "static_assert(BLOCK_SIZE == 1024);")

    def test_likely_in_c_beside_the_attribute_and_when_already_defined(self) -> None:
        use = "int f(int x) { if likely(x) { return 1; } if unlikely(!x) { return 2; } return 0; }"
        self.compiles(includes("threadpool.hh") + use +
                      "int g(int x) { if (x) [[likely]] { return 1; } return 0; }", "-std=c++20")
        self.compiles("#define likely(x) 7\n" + includes("likely.h") + "static_assert(likely(0) == 7);")
        self.write("user.c", includes("likely.h") + use)
        self.call(CXX, "-xc", "-std=c89", "-pedantic-errors", "-fsyntax-only", "user.c")

    def test_incomplete_types(self) -> None:
        self.compiles(includes("threadpool.hh") + """
            struct Node { ConcurrentQueue<Node> children; BlockingConcurrentQueue<Node> more; };
            struct Client;
            bool stop() {
                ThreadPool<std::shared_ptr<Client>, ThreadPolicyType::http_clients> pool("C", 1);
                pool.finish();
                return pool.join() && pool.finished() && pool.size() + pool.running_size() +
                    pool.threadpool_size() + pool.threadpool_capacity() > pool.threadpool_workers();
            }""")

    @long_form
    def test_each_header_stands_alone(self) -> None:
        for header in [*self.folder.glob("*.h*"), *self.folder.glob("threadpool/*.hh")]:
            with self.subTest(header.name):
                self.compiles(includes(str(header)), "-std=c++20")
