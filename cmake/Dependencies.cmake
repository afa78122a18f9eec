# Each dependency is the consumer's own, or else the system's, or else a pinned release. Both are
# compiled into thread.cc, so consumers link nothing more.
include(CheckCXXSourceCompiles)
include(FetchContent)

find_package(Threads REQUIRED)
target_link_libraries(threadpool PUBLIC Threads::Threads)

# The answer is not kept, since a build folder may change its standard. On macOS it also depends on
# the oldest system that is targeted, which only a call shows.
unset(THREADPOOL_HAVE_STD_FORMAT CACHE)
check_cxx_source_compiles("#include <format>
  int main() { return std::format(\"{}\", __cpp_lib_format).empty(); }" THREADPOOL_HAVE_STD_FORMAT)

# Some 32-bit machines have their 64-bit atomics in a library.
check_cxx_source_compiles("#include <atomic>
  std::atomic<long long> count;
  int main() { return static_cast<int>(++count); }" THREADPOOL_HAVE_OWN_ATOMICS)
if(NOT THREADPOOL_HAVE_OWN_ATOMICS)
  set(threadpool_atomic -latomic)
  target_link_libraries(threadpool PUBLIC ${threadpool_atomic})
endif()

# What thread.cc needs, for the library and for the tests that compile it again.
add_library(threadpool_dependencies INTERFACE)
target_link_libraries(threadpool PRIVATE $<BUILD_INTERFACE:threadpool_dependencies>)

# Unoptimised, thread.cc has more sections than a plain object file holds on Windows.
target_compile_options(threadpool_dependencies INTERFACE
  $<$<BOOL:${MSVC}>:/bigobj> $<$<BOOL:${MINGW}>:-Wa,-mbig-obj>)

# Downloads headers only: the project's own CMakeLists.txt is not run.
function(threadpool_fetch name repository tag)
  FetchContent_Declare(${name}
    GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON
    SOURCE_SUBDIR no-cmake-project)
  FetchContent_MakeAvailable(${name})
  set(${name}_SOURCE_DIR ${${name}_SOURCE_DIR} PARENT_SCOPE)
endfunction()

# Sets threadpool_moodycamel to an include folder, unless the consumer has a target for it.
function(threadpool_find_moodycamel)
  foreach(target concurrentqueue concurrentqueue::concurrentqueue)
    if(TARGET ${target})
      target_link_libraries(threadpool PUBLIC $<BUILD_INTERFACE:${target}>)
      return()
    endif()
  endforeach()

  set(places concurrentqueue.h moodycamel/concurrentqueue.h
    concurrentqueue/moodycamel/concurrentqueue.h concurrentqueue/concurrentqueue.h)
  set(folder "")
  FetchContent_GetProperties(concurrentqueue SOURCE_DIR folder)
  if(NOT folder)
    find_path(THREADPOOL_MOODYCAMEL_DIR NAMES ${places})
    set(folder ${THREADPOOL_MOODYCAMEL_DIR})
  endif()
  if(NOT folder)
    threadpool_fetch(concurrentqueue cameron314/concurrentqueue v1.0.3)
    set(folder ${concurrentqueue_SOURCE_DIR})
    if(THREADPOOL_INSTALL)
      install(FILES ${folder}/concurrentqueue.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/threadpool)
    endif()
  endif()
  set(threadpool_moodycamel ${folder} PARENT_SCOPE)
  target_include_directories(threadpool SYSTEM PUBLIC $<BUILD_INTERFACE:${folder}>)

  # The header is named outright, or the system's could win by having another place. But the system's
  # own is not, so that it still loses to one on the consumer's include path.
  if(folder IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
    return()
  endif()
  foreach(place ${places})
    if(EXISTS ${folder}/${place})
      target_compile_definitions(threadpool_dependencies INTERFACE
        THREADPOOL_DETAIL_MOODYCAMEL="${place}")
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "THREADPOOL_MOODYCAMEL_DIR (${folder}) has none of: ${places}")
endfunction()

function(threadpool_find_fmt)
  if(THREADPOOL_HAVE_STD_FORMAT)
    return()
  endif()
  if(NOT TARGET fmt::fmt-header-only AND NOT TARGET fmt::fmt)
    find_package(fmt QUIET)
  endif()
  target_compile_definitions(threadpool_dependencies INTERFACE FMT_HEADER_ONLY=1)
  target_compile_options(threadpool_dependencies INTERFACE $<$<CXX_COMPILER_ID:MSVC>:/utf-8>)
  if(TARGET fmt::fmt-header-only)
    target_link_libraries(threadpool_dependencies INTERFACE fmt::fmt-header-only)
  elseif(TARGET fmt::fmt)
    target_link_libraries(threadpool_dependencies INTERFACE fmt::fmt)
  else()
    threadpool_fetch(threadpool_fmt fmtlib/fmt 12.1.0)
    target_include_directories(threadpool_dependencies SYSTEM INTERFACE
      ${threadpool_fmt_SOURCE_DIR}/include)
  endif()
endfunction()

# A consumer may bring its own after adding us, so the search waits until its top folder is done.
if(PROJECT_IS_TOP_LEVEL OR THREADPOOL_BUILD_TESTS OR THREADPOOL_BUILD_BENCH)
  threadpool_find_moodycamel()
  threadpool_find_fmt()
else()
  cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR} CALL threadpool_find_moodycamel)
  cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR} CALL threadpool_find_fmt)
endif()
