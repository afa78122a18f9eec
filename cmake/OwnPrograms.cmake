# How the project's own tests, examples and benchmark are built. None of it reaches a consumer.
option(THREADPOOL_WERROR "Make the project's own warnings errors" OFF)

function(threadpool_warn target)
  if(MSVC)
    target_compile_options(${target} PRIVATE /W3 /utf-8 /bigobj $<$<BOOL:${THREADPOOL_WERROR}>:/WX>)
  else()
    target_compile_options(${target} PRIVATE
      -Wall -Wextra -Wpedantic -Wconversion -Wsign-conversion -Wshadow -Wold-style-cast -Wundef
      -Wnon-virtual-dtor -Wcast-qual $<$<BOOL:${THREADPOOL_WERROR}>:-Werror>)
  endif()
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
endfunction()

function(threadpool_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE threadpool::threadpool)
  threadpool_warn(${name})
endfunction()

if(PROJECT_IS_TOP_LEVEL)
  threadpool_warn(threadpool)
endif()
