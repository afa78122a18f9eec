# Tests of building and running whole programs, in Python's unittest.
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
threadpool_program(odd_names odd_names.cc)
set_target_properties(odd_names PROPERTIES ENABLE_EXPORTS ON)
threadpool_do_not_optimise(odd_names)
target_compile_options(odd_names PRIVATE -g1)

# It has its own copy of thread.cc, with the debug information that gdb needs.
threadpool_program(hung hung.cc ../../thread.cc)
target_link_libraries(hung PRIVATE threadpool_dependencies)
target_compile_features(hung PRIVATE cxx_std_20)
threadpool_do_not_optimise(hung)
target_compile_options(hung PRIVATE -g)

set(scripts copied cmake bundle errors formats layers gdb gdb_optimised)
if(THREADPOOL_standalone_asio_DIR)
  list(APPEND scripts docs)
endif()
if(THREADPOOL_BUILD_EXAMPLES)
  list(APPEND scripts examples storage_engine)
  if(THREADPOOL_boost_asio_DIR)
    list(APPEND scripts job_server)
  endif()
endif()
foreach(name ${scripts})
  add_test(NAME ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMAND ${CMAKE_COMMAND} -E env CXX=${CMAKE_CXX_COMPILER} MOODYCAMEL_DIR=${threadpool_moodycamel}
      EXAMPLES_DIR=${PROJECT_BINARY_DIR}/examples ODD_NAMES=$<TARGET_FILE:odd_names>
      NO_EXCEPTIONS=$<TARGET_FILE:no_exceptions> HUNG=$<TARGET_FILE:hung>
      LIBRARY=$<TARGET_FILE:threadpool>
      ${Python3_EXECUTABLE} -B -m unittest -v ${name}_test)
endforeach()
set_tests_properties(copied cmake bundle gdb_optimised PROPERTIES LABELS packaging)
