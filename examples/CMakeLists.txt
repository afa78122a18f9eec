foreach(example hello checksum job_server load_phases task_group parallel fan_out coroutine
    stall_alarm)
  threadpool_program(example_${example} ${example}.cc)
  set_target_properties(example_${example} PROPERTIES OUTPUT_NAME ${example})
endforeach()
target_compile_features(example_coroutine PRIVATE cxx_std_20)
