"""The target threadpool::threadpool, reached in each way, and the installed package."""
import json
import os
import re
import shutil
from pathlib import Path

from scratch import CXX, HERE, ROOT, ScratchTest, long_form, moodycamel_header


class CMakeTest(ScratchTest):
    def check_consumer(self, *options: str, **call_options: object) -> str:
        """Returns what the build printed."""
        self.call("cmake", "-S", HERE / "consumer", "-B", "app", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
                  *options, **call_options)
        output = self.call("cmake", "--build", "app")
        self.assertEqual(self.call("app/app"), "threw\nCH00 App:CH00\n")
        for entry in json.loads((self.folder / "app/compile_commands.json").read_text()):
            self.assertIn(Path(entry["file"]).name, ["app.cc", "thread.cc"])
            self.assertNotIn(" -W", entry["command"])
        return output

    def commit(self, repository: str, tag: str) -> str:
        git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email="]
        self.call(*git, "init", "-b", "trunk")
        self.call(*git, "add", ".")
        self.call(*git, "commit", "-m", "All")
        self.call(*git, "tag", tag)
        return (self.folder / repository).as_uri()

    def vendor(self, name: str, original: object) -> Path:
        """A header that says when it is used."""
        self.write(name, f'#pragma message "used {name}"\n#include "{original}"\n')
        return self.folder / name

    def test_add_subdirectory_with_the_consumers_own_dependencies_and_no_network(self) -> None:
        self.vendor("own/concurrentqueue/concurrentqueue.h", moodycamel_header())
        self.vendor("own/fmt/fmt/format.h", "/usr/include/fmt/format.h")
        self.write("own/concurrentqueue/CMakeLists.txt", """
            add_library(concurrentqueue INTERFACE)
            target_include_directories(concurrentqueue INTERFACE .)""")
        output = self.check_consumer(
            f"-DSUBDIRECTORY={ROOT}", f"-DOWN_DEPENDENCIES={self.folder}/own",
            "-DTHREADPOOL_MOODYCAMEL_DIR=OFF", "-DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON",
            env=os.environ | {"GIT_ALLOW_PROTOCOL": "file"})
        self.assertIn("used own/concurrentqueue", output)
        self.assertIn("used own/fmt", output)

        symbols = self.call("nm", "-C", "--defined-only", "app/app")
        self.assertIn("Scheduler::", symbols)
        offered = self.call("nm", "-C", "--defined-only", "app/threadpool/libthreadpool.a")
        for feature in ["ForkScheduler", "FutureState", "Lender", "Limit", "TimerQueue", "Watch"]:
            member = f"detail::{feature}::"
            self.assertEqual((member in offered, member in symbols), (True, False), feature)
        self.call(CXX, "-std=c++17", f"-I{ROOT}", ROOT / "examples/task_group.cc", "-Wl,--whole-archive",
                  "app/threadpool/libthreadpool.a", "-Wl,--no-whole-archive", "-pthread")
        self.call(CXX, "-std=c++17", f"-I{ROOT}", ROOT / "examples/task_group.cc",
                  "app/threadpool/libthreadpool.a", "-pthread")
        self.assertIn("6765", self.call("./a.out"))

    def test_a_folder_that_once_had_std_format_gets_fmt_when_it_goes_back_to_cxx17(self) -> None:
        self.call("cmake", "-S", ROOT, "-B", "again", "-DTHREADPOOL_HAVE_STD_FORMAT=1",
                  "-DCMAKE_CXX_STANDARD=17", "-DTHREADPOOL_BUILD_TESTS=OFF",
                  "-DTHREADPOOL_BUILD_EXAMPLES=OFF", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
        self.assertIn("FMT_HEADER_ONLY", (self.folder / "again/compile_commands.json").read_text())

    @long_form
    def test_fetch_content_on_a_system_without_moodycamel(self) -> None:
        shutil.copytree(ROOT, self.folder / "ours", ignore=shutil.ignore_patterns(".git", "build*"))
        self.write("hub/cameron314/concurrentqueue.git/concurrentqueue.h",
                   moodycamel_header().read_text())
        self.commit("hub/cameron314/concurrentqueue.git", "v1.0.3")
        no_network = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_VALUE_0": "https://github.com/",
                      "GIT_CONFIG_KEY_0": f"url.{self.folder.as_uri()}/hub/.insteadOf"}
        self.check_consumer(f"-DGIT_URL={self.commit('ours', 'main')}",
                            "-DTHREADPOOL_MOODYCAMEL_DIR=OFF", env=os.environ | no_network)
        self.assertTrue((self.folder / "app/_deps/concurrentqueue-src/concurrentqueue.h").exists())

    @long_form
    def test_a_shared_library_with_hidden_visibility_is_installed_and_then_moved(self) -> None:
        self.vendor("ours/deps/concurrentqueue/concurrentqueue.h", moodycamel_header())
        self.call("cmake", "-S", ROOT, "-B", "ours", "-DTHREADPOOL_BUILD_TESTS=OFF",
                  "-DTHREADPOOL_BUILD_EXAMPLES=OFF", "-DCMAKE_BUILD_TYPE=None",
                  "-DBUILD_SHARED_LIBS=ON", "-DCMAKE_CXX_VISIBILITY_PRESET=hidden",
                  "-DCMAKE_VISIBILITY_INLINES_HIDDEN=ON", "-DCMAKE_INSTALL_LIBDIR=lib",
                  f"-DTHREADPOOL_MOODYCAMEL_DIR={self.folder}/ours/deps")
        self.assertIn("used ours/deps", self.call("cmake", "--build", "ours"))
        self.call("cmake", "--install", "ours", "--prefix", "first")
        shutil.rmtree(self.folder / "ours")
        prefix = (self.folder / "first").rename(self.folder / "moved")
        self.assertEqual(os.listdir(prefix / "include"), ["threadpool"])
        self.assertEqual(list(prefix.glob("**/config.h")), [])
        self.call("grep", "-rI", self.folder, prefix, status=1)
        self.check_consumer(f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_VISIBILITY_PRESET=hidden")

        environment = os.environ | {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
                                    "LD_LIBRARY_PATH": f"{prefix}/lib"}
        version = re.findall(r"#define \w+ (\d+)", (ROOT / "threadpool/version.hh").read_text())
        self.assertEqual(self.call("pkg-config", "--modversion", "threadpool", env=environment),
                         ".".join(version) + "\n")
        flags = self.call("pkg-config", "--cflags", "--libs", "threadpool", env=environment).split()
        self.call(CXX, "-std=c++17", "-fvisibility=hidden", ROOT / "examples/fan_out.cc", *flags)
        self.assertIn("406 rows", self.call("./a.out", env=environment))
        self.assertIn(f"[libthreadpool.so.{version[0]}.{version[1]}]", self.call("readelf", "-d", "a.out"))
