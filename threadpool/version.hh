/// @file
/// This is the library's version. CMake, pkg-config and Conan read it from here.
#pragma once

/// This is the first number of the version.
#define THREADPOOL_VERSION_MAJOR 2
/// This is the second. Binaries are compatible while it stays the same.
#define THREADPOOL_VERSION_MINOR 0
/// This is the third.
#define THREADPOOL_VERSION_PATCH 0

/// This is the version as one number, for comparisons: 1.2.3 is 10203.
#define THREADPOOL_VERSION \
    (THREADPOOL_VERSION_MAJOR * 10000 + THREADPOOL_VERSION_MINOR * 100 + THREADPOOL_VERSION_PATCH)
