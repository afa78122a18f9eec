// The library's version. CMake, pkg-config and Conan read it from here.
#pragma once

#define THREADPOOL_VERSION_MAJOR 1
#define THREADPOOL_VERSION_MINOR 1
#define THREADPOOL_VERSION_PATCH 0

// For comparisons: 1.2.3 is 10203.
#define THREADPOOL_VERSION \
    (THREADPOOL_VERSION_MAJOR * 10000 + THREADPOOL_VERSION_MINOR * 100 + THREADPOOL_VERSION_PATCH)
