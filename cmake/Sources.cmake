# Sets threadpool_sources. A static library has one object for the core, and one for each other
# folder, so a program links only the features that it uses. It takes ELF's order of initialisers for
# the core to hear of the groups in time.
set(threadpool_sources thread.cc)
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" AND NOT BUILD_SHARED_LIBS AND NOT CMAKE_UNITY_BUILD)
  file(CONFIGURE OUTPUT folders/core/thread.cc CONTENT [[
#define THREADPOOL_DETAIL_CORE_ONLY
#include "@PROJECT_SOURCE_DIR@/thread.cc"
]])
  set(threadpool_sources ${PROJECT_BINARY_DIR}/folders/core/thread.cc)

  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS thread.cc)
  file(READ thread.cc features)
  string(REGEX REPLACE ".*#ifndef THREADPOOL_DETAIL_CORE_ONLY" "" features "${features}")
  string(REGEX MATCHALL "[a-z]+\\.ipp" features "${features}")
  list(TRANSFORM features REPLACE "\\.ipp" "")
  foreach(feature ${features})
    file(CONFIGURE OUTPUT folders/${feature}/thread.cc CONTENT [[
#include "config.h"
#include "threadpool/@feature@/@feature@.ipp"
]])
    list(APPEND threadpool_sources ${PROJECT_BINARY_DIR}/folders/${feature}/thread.cc)
  endforeach()
endif()
