"""Stands in for a dependency's recipe, with the system's headers. Give it a name and a version."""
import os

from conan import ConanFile
from conan.tools.files import copy


class StandIn(ConanFile):
    package_type = "header-library"

    def package(self):
        place = "moodycamel" if self.name == "concurrentqueue" else self.name
        copy(self, "*.h", f"/usr/include/{self.name}", os.path.join(self.package_folder, "include", place))

    def package_info(self):
        if self.name == "concurrentqueue":  # As ConanCenter's has them.
            self.cpp_info.includedirs.append(os.path.join("include", "moodycamel"))
