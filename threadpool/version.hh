/// @file
/// The library's version. CMake, pkg-config and Conan read it from here.
#pragma once

/// The first number of the version.
#define THREADPOOL_VERSION_MAJOR 2
/// The second number. Binaries are compatible while it stays the same.
#define THREADPOOL_VERSION_MINOR 0
/// The third number.
#define THREADPOOL_VERSION_PATCH 0

/// The version as one number, for comparisons: 1.2.3 is 10203.
#define THREADPOOL_VERSION \
    (THREADPOOL_VERSION_MAJOR * 10000 + THREADPOOL_VERSION_MINOR * 100 + THREADPOOL_VERSION_PATCH)
