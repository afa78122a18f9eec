# Sets threadpool_sources. A static library has one object for each folder that thread.cc lists, so a
# program links only the features that it uses.
set(threadpool_sources thread.cc)
if(CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" AND NOT BUILD_SHARED_LIBS AND NOT CMAKE_UNITY_BUILD)
  set(threadpool_sources "")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS thread.cc)
  file(STRINGS thread.cc includes REGEX "^#include \"threadpool/")
  foreach(include ${includes})
    string(REGEX REPLACE ".*threadpool/([a-z]+)/.*" "\\1" folder "${include}")
    file(CONFIGURE OUTPUT folders/${folder}/thread.cc CONTENT [[
#define THREADPOOL_DETAIL_IN_PARTS
#include "config.h"
@include@
]])
    list(APPEND threadpool_sources ${PROJECT_BINARY_DIR}/folders/${folder}/thread.cc)
  endforeach()
endif()
