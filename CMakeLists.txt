cmake_minimum_required(VERSION 3.21)
project(threadpool VERSION 1.0.0 LANGUAGES CXX)

option(THREADPOOL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(THREADPOOL_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(THREADPOOL_BUILD_BENCH "Build the benchmark" OFF)
option(THREADPOOL_INSTALL "Generate install rules" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(CheckIncludeFileCXX)
include(GNUInstallDirs)
include(cmake/Dependencies.cmake)

check_include_file_cxx(pthread_np.h HAVE_PTHREAD_NP_H)
configure_file(config.h.in private/config.h)

add_library(threadpool thread.cc)
add_library(threadpool::threadpool ALIAS threadpool)
set_target_properties(threadpool PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(threadpool PUBLIC cxx_std_17)
target_include_directories(threadpool
  PRIVATE ${PROJECT_BINARY_DIR}/private
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_include_directories(threadpool SYSTEM PUBLIC $<BUILD_INTERFACE:${threadpool_moodycamel}>)
target_link_libraries(threadpool
  PUBLIC Threads::Threads
  PRIVATE $<BUILD_INTERFACE:${threadpool_fmt}>)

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
