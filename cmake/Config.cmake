# Makes config.h, for thread.cc alone. It also hides any config.h that is meant for other code.
include(CheckCXXSymbolExists)
include(CheckIncludeFiles)
include(CMakePushCheckState)

# The results are cached under our own prefix, so that they do not meet a parent project's.
function(threadpool_write_config)
  cmake_push_check_state(RESET)
  set(CMAKE_REQUIRED_LIBRARIES Threads::Threads)
  set(headers pthread.h)
  if(NOT WIN32)
    check_cxx_symbol_exists(pthread_create pthread.h THREADPOOL_HAVE_PTHREADS)
    check_include_files("pthread.h;pthread_np.h" THREADPOOL_HAVE_PTHREAD_NP_H LANGUAGE CXX)
    if(THREADPOOL_HAVE_PTHREAD_NP_H)
      list(APPEND headers pthread_np.h)
    endif()
    check_cxx_symbol_exists(pthread_setname_np "${headers}" THREADPOOL_HAVE_PTHREAD_SETNAME_NP)
    check_cxx_symbol_exists(pthread_set_name_np "${headers}" THREADPOOL_HAVE_PTHREAD_SET_NAME_NP)
  endif()
  cmake_pop_check_state()

  foreach(macro HAVE_PTHREADS HAVE_PTHREAD_NP_H HAVE_PTHREAD_SETNAME_NP HAVE_PTHREAD_SET_NAME_NP)
    set(${macro} "${THREADPOOL_${macro}}")
  endforeach()
  configure_file(${PROJECT_SOURCE_DIR}/config.h.in private/config.h)
endfunction()

threadpool_write_config()
target_include_directories(threadpool PRIVATE ${PROJECT_BINARY_DIR}/private)
