# Each dependency comes from the system, or else from a pinned release. Sets threadpool_moodycamel
# (an include folder) and threadpool_fmt (a target, or nothing where std::format exists).
include(CheckCXXSymbolExists)
include(FetchContent)

# Downloads headers only: the project's own CMakeLists.txt is not run.
function(threadpool_fetch name repository tag)
  FetchContent_Declare(${name}
    GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON
    SOURCE_SUBDIR no-cmake-project)
  FetchContent_MakeAvailable(${name})
  set(${name}_SOURCE_DIR ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

find_package(Threads REQUIRED)

find_path(THREADPOOL_MOODYCAMEL_DIR NAMES
  concurrentqueue/concurrentqueue.h concurrentqueue/moodycamel/concurrentqueue.h
  moodycamel/concurrentqueue.h concurrentqueue.h)
if(THREADPOOL_MOODYCAMEL_DIR)
  set(threadpool_moodycamel ${THREADPOOL_MOODYCAMEL_DIR})
else()
  threadpool_fetch(concurrentqueue cameron314/concurrentqueue v1.0.3)
  set(threadpool_moodycamel ${concurrentqueue_SOURCE_DIR})
endif()

# fmt is compiled into thread.cc, so that consumers link nothing more.
check_cxx_symbol_exists(__cpp_lib_format version THREADPOOL_HAVE_STD_FORMAT)
set(threadpool_fmt "")
if(NOT THREADPOOL_HAVE_STD_FORMAT)
  if(NOT TARGET fmt::fmt-header-only)
    find_package(fmt QUIET)
  endif()
  if(TARGET fmt::fmt-header-only)
    set(threadpool_fmt fmt::fmt-header-only)
  else()
    threadpool_fetch(threadpool_fmt fmtlib/fmt 12.1.0)
    add_library(threadpool_fetched_fmt INTERFACE)
    target_include_directories(threadpool_fetched_fmt SYSTEM INTERFACE
      ${threadpool_fmt_SOURCE_DIR}/include)
    target_compile_definitions(threadpool_fetched_fmt INTERFACE FMT_HEADER_ONLY)
    set(threadpool_fmt threadpool_fetched_fmt)
  endif()
endif()
