"""The target threadpool::threadpool, reached in each of three ways."""
import json
import os
import shutil
from pathlib import Path

from scratch import HERE, ROOT, ScratchTest, moodycamel_header


class CMakeTest(ScratchTest):
    def check_consumer(self, *options: str, **call_options: object) -> None:
        self.call("cmake", "-S", HERE / "consumer", "-B", "app", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
                  *options, **call_options)
        self.call("cmake", "--build", "app")
        self.assertEqual(self.call("app/app"), "threw\nCH00 App:CH00\n")
        for entry in json.loads((self.folder / "app/compile_commands.json").read_text()):
            self.assertIn(Path(entry["file"]).name, ["app.cc", "thread.cc"])
            self.assertNotIn(" -W", entry["command"])

    def commit(self, repository: str, tag: str) -> str:
        git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email="]
        self.call(*git, "init", "-b", "trunk")
        self.call(*git, "add", ".")
        self.call(*git, "commit", "-m", "All")
        self.call(*git, "tag", tag)
        return (self.folder / repository).as_uri()

    def test_add_subdirectory(self) -> None:
        self.check_consumer(f"-DSUBDIRECTORY={ROOT}")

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

    def test_install_and_find_package(self) -> None:
        self.call("cmake", "-S", ROOT, "-B", "ours", "-DTHREADPOOL_BUILD_TESTS=OFF",
                  "-DTHREADPOOL_BUILD_EXAMPLES=OFF")
        self.call("cmake", "--build", "ours")
        self.call("cmake", "--install", "ours", "--prefix", "prefix")
        shutil.rmtree(self.folder / "ours")
        self.assertEqual(os.listdir(self.folder / "prefix/include"), ["threadpool"])
        self.assertEqual(list(self.folder.glob("prefix/**/config.h")), [])
        self.check_consumer(f"-DCMAKE_PREFIX_PATH={self.folder}/prefix")
