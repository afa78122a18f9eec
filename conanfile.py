"""The Conan recipe: `conan create .`"""
import os
import re

from conan import ConanFile
from conan.tools.build import check_min_cppstd
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout
from conan.tools.files import copy, load, rmdir


class Threadpool(ConanFile):
    name = "threadpool"
    description = "A thread pool that keeps strict order"
    license = "MIT"
    package_type = "library"
    settings = "os", "arch", "compiler", "build_type"
    options = {"shared": [True, False]}
    default_options = {"shared": False}
    generators = "CMakeDeps"
    exports_sources = "CMakeLists.txt", "LICENSE", "config.h.in", "cmake/*", "threadpool/*", "thread.cc", \
        "thread*.hh", "*concurrent_queue.h", "threadpool_trace.h", "likely.h", "gdb/*", "!build*"

    def set_version(self):
        header = load(self, os.path.join(self.recipe_folder, "threadpool", "version.hh"))
        self.version = ".".join(re.findall(r"_(?:MAJOR|MINOR|PATCH) (\d+)\b", header))

    # Only their headers are used, and only by thread.cc.
    def requirements(self):
        self.requires("concurrentqueue/[>=1.0.3]", libs=False)
        self.requires("fmt/[>=5.3]", libs=False)

    def validate(self):
        check_min_cppstd(self, 17)

    def layout(self):
        cmake_layout(self)

    def generate(self):
        toolchain = CMakeToolchain(self)
        toolchain.cache_variables.update({
            "THREADPOOL_BUILD_TESTS": False, "THREADPOOL_BUILD_EXAMPLES": False,
            "THREADPOOL_MOODYCAMEL_DIR": self.dependencies["concurrentqueue"].cpp_info.includedirs[0]})
        toolchain.generate()

    def build(self):
        cmake = CMake(self)
        cmake.configure()
        cmake.build()

    def package(self):
        CMake(self).install()
        copy(self, "LICENSE", self.source_folder, os.path.join(self.package_folder, "licenses"))
        for own_package_files in ["cmake", "pkgconfig"]:
            rmdir(self, os.path.join(self.package_folder, "lib", own_package_files))

    def package_info(self):
        self.cpp_info.libs = ["threadpool"]
        self.cpp_info.set_property("cmake_config_version_compat", "AnyNewerVersion")  # As in Install.cmake.
        self.cpp_info.includedirs = ["include/threadpool"]
        self.cpp_info.defines = ["THREADPOOL_DETAIL_INSTALLED"]
        if self.settings.os in ["Linux", "FreeBSD"]:
            self.cpp_info.system_libs = ["pthread", "m"]
        if str(self.settings.arch).startswith(("ppc32", "armv4", "armv5", "riscv32")) or self.settings.arch in ["mips", "sparc"]:
            self.cpp_info.system_libs.append("atomic")
