# Sets threadpool_sources. A static library has one object for each part of thread.cc, so a program
# links only the features that it uses. The core finds those by ELF's weak references.
set(threadpool_sources thread.cc)
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" AND NOT BUILD_SHARED_LIBS AND NOT CMAKE_UNITY_BUILD)
  set(threadpool_sources "")
  file(GLOB parts CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/threadpool/src/parts/*.ipp)
  foreach(part ${parts})
    cmake_path(GET part STEM name)
    file(CONFIGURE OUTPUT parts/${name}/thread.cc CONTENT [[
#define THREADPOOL_DETAIL_IN_PARTS
#include "config.h"
#include "threadpool/src/parts/@name@.ipp"
]])
    list(APPEND threadpool_sources ${PROJECT_BINARY_DIR}/parts/${name}/thread.cc)
  endforeach()
endif()
