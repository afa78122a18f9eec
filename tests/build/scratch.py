"""A scratch folder for each test, and the commands run in it."""
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CXX = os.environ.get("CXX", "c++")

long_form = unittest.skipIf(os.environ.get("SHORT_FORM"), "SHORT_FORM is set")


class ScratchTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def write(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def call(self, *command: object, status: int = 0, **options: object) -> str:
        """Returns standard output and standard error together."""
        result = subprocess.run([str(word) for word in command], cwd=self.folder, text=True,
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=300,
                                **options)
        self.assertEqual(result.returncode, status, result.stdout)
        return result.stdout


def moodycamel_header() -> Path:
    return next(Path(os.environ["MOODYCAMEL_DIR"]).glob("**/concurrentqueue.h"))
