function(threadpool_example name)
  threadpool_program(example_${name} ${name}.cc)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
endfunction()

foreach(example hello checksum load_phases task_group parallel fan_out coroutine stall_alarm
    find_order_bug)
  threadpool_example(${example})
endforeach()
target_compile_features(example_coroutine PRIVATE cxx_std_20)
if(UNIX)
  threadpool_example(storage_engine)
endif()

# An example that needs another library is left out where that is missing.
find_path(THREADPOOL_boost_asio_DIR boost/asio/execution.hpp)
if(THREADPOOL_boost_asio_DIR)
  threadpool_example(job_server)
  target_include_directories(example_job_server SYSTEM PRIVATE ${THREADPOOL_boost_asio_DIR})
  target_link_libraries(example_job_server PRIVATE "$<$<PLATFORM_ID:Windows>:ws2_32;mswsock>")
  target_compile_definitions(example_job_server PRIVATE $<$<PLATFORM_ID:Windows>:_WIN32_WINNT=0x0A00>)

  # Boost 1.74 would use std::result_of, which a recent libc++ does not have in C++20.
  target_compile_definitions(example_job_server PRIVATE BOOST_ASIO_HAS_STD_INVOKE_RESULT)
endif()

include(../cmake/OtherLibraries.cmake)
foreach(library ${other_libraries})
  threadpool_program(example_${library} one_pool/${library}.cc)
  set_target_properties(example_${library} PROPERTIES OUTPUT_NAME ${library})
  target_link_libraries(example_${library} PRIVATE PkgConfig::OTHER_${library})
endforeach()
