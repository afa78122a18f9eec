# The unit tests, on the bundle in BUNDLE_DIR. Those that include a file which it lacks are left out.
cmake_minimum_required(VERSION 3.21)
project(bundle_tests CXX)
set(CMAKE_CXX_STANDARD 20)
find_package(Threads REQUIRED)
enable_testing()

add_library(bundle ${BUNDLE_DIR}/thread.cc ../support/main.cc)
target_include_directories(bundle PUBLIC ${BUNDLE_DIR} ..)
target_compile_definitions(bundle PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS FMT_HEADER_ONLY)
target_link_libraries(bundle PUBLIC Threads::Threads)

file(GLOB files ../*/*_test.cc)
list(FILTER files EXCLUDE REGEX "/(asio|hooks|process|programs|variants)/|(failure|memory|cpu_yield|background)_test")
foreach(file ${files})
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -MM -I${BUNDLE_DIR}
    -I${PROJECT_SOURCE_DIR}/.. ${file} RESULT_VARIABLE lacks_file OUTPUT_QUIET ERROR_QUIET)
  if(NOT lacks_file)
    cmake_path(GET file STEM name)
    add_executable(${name} ${file})
    target_link_libraries(${name} PRIVATE bundle)
    add_test(NAME ${name} COMMAND ${name})
  endif()
endforeach()
