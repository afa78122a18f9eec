cmake_minimum_required(VERSION 3.21)
file(STRINGS threadpool/version.hh version REGEX "_(MAJOR|MINOR|PATCH) [0-9]+$")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
project(threadpool VERSION ${version} LANGUAGES CXX
  DESCRIPTION "A thread pool that keeps strict order")

option(THREADPOOL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(THREADPOOL_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(THREADPOOL_BUILD_BENCH "Build the benchmark" OFF)
option(THREADPOOL_INSTALL "Generate install rules" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/Sources.cmake)
add_library(threadpool ${threadpool_sources})
add_library(threadpool::threadpool ALIAS threadpool)
target_compile_features(threadpool PUBLIC cxx_std_17)
target_include_directories(threadpool PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)

# Binaries are compatible only within a minor version, since the headers know the sizes of what
# thread.cc defines.
set_target_properties(threadpool PROPERTIES POSITION_INDEPENDENT_CODE ON
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# The headers' templates call into thread.cc, so a shared library must show what that defines.
if(BUILD_SHARED_LIBS)
  set_target_properties(threadpool PROPERTIES
    CXX_VISIBILITY_PRESET default WINDOWS_EXPORT_ALL_SYMBOLS ON)
endif()

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Config.cmake)
if(THREADPOOL_INSTALL)
  include(cmake/Install.cmake)
endif()

include(cmake/OwnPrograms.cmake)
if(THREADPOOL_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(THREADPOOL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(THREADPOOL_BUILD_BENCH)
  add_subdirectory(bench)
endif()
