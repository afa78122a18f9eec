option(THREADPOOL_TEST_MODEL "Build the model checks, which need Relacy and no sanitizer" OFF)
string(COMPARE EQUAL ${CMAKE_SYSTEM_NAME} Linux on_linux)
option(THREADPOOL_TEST_NATIVE "Build the tests that no sanitizer or emulator can run" ${on_linux})
option(THREADPOOL_TEST_FAULTS "Build the tests that need the linker's --wrap" ${on_linux})
string(REGEX MATCH -fsanitize sanitized "${CMAKE_CXX_FLAGS}")

find_path(THREADPOOL_DOCTEST_DIR doctest/doctest.h)
set(doctest_dir ${THREADPOOL_DOCTEST_DIR})
if(NOT doctest_dir)
  threadpool_fetch(doctest doctest/doctest v2.4.12)
  set(doctest_dir ${doctest_SOURCE_DIR})
endif()

add_library(exception_counts OBJECT EXCLUDE_FROM_ALL support/exception_counts.cc)
target_compile_features(exception_counts PRIVATE cxx_std_17)
if(CMAKE_CXX_FLAGS MATCHES sanitize=thread)
  link_libraries(exception_counts)
  add_link_options(
    LINKER:--wrap=__cxa_end_catch,--wrap=_ZNSt15__exception_ptr13exception_ptr10_M_releaseEv)
endif()

add_library(test_main OBJECT support/main.cc)
target_include_directories(test_main PUBLIC .)
target_include_directories(test_main SYSTEM PUBLIC ${doctest_dir})
target_compile_features(test_main PUBLIC cxx_std_17)
target_compile_definitions(test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
  $<$<BOOL:${BUILD_SHARED_LIBS}>:TEST_SHARED_LIBRARY>)
if(sanitized)
  target_compile_definitions(test_main PUBLIC TEST_SANITIZED)
endif()
threadpool_warn(test_main)

function(threadpool_do_not_optimise target)
  target_compile_options(${target} PRIVATE $<IF:$<BOOL:${MSVC}>,/Od,-O0>)
endfunction()

# threadpool_doctest(NAME CASES... [WITH SOURCE...]) builds NAME_test. Each file of cases is one
# test, named as FOLDER/FILE. A unity build joins those files, since most of each one's cost is the
# library's headers.
function(threadpool_doctest name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" WITH)
  threadpool_program(${name}_test ${arg_UNPARSED_ARGUMENTS} ${arg_WITH})
  target_link_libraries(${name}_test PRIVATE test_main)
  set_target_properties(${name}_test PROPERTIES UNITY_BUILD_MODE GROUP)
  set_source_files_properties(${arg_UNPARSED_ARGUMENTS} PROPERTIES UNITY_GROUP cases)
  foreach(file ${arg_UNPARSED_ARGUMENTS})
    string(REGEX REPLACE "^\\.\\./|\\.cc$" "" test ${file})
    string(REPLACE / ? either_slash */${test}.cc)
    add_test(NAME ${test} COMMAND ${name}_test --source-file=${either_slash})
    set_tests_properties(${test} PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 ")
  endforeach()
endfunction()

threadpool_doctest(unit pool/waking_test.cc queue/queue_test.cc os/thread_test.cc
  pool/submit_test.cc pool/shutdown_test.cc queue/order_test.cc pool/options_test.cc
  queue/admission_test.cc pool/sizing_test.cc pool/counters_test.cc os/cpus_test.cc
  group/group_test.cc group/stealing_test.cc stop/stop_test.cc loops/parallel_test.cc
  pool/executor_test.cc pool/workers_test.cc pool/blocking_test.cc lending/lending_test.cc
  limit/strand_test.cc limit/busy_limit_test.cc future/future_test.cc timers/timers_test.cc
  inspect/inspector_test.cc group/deque_set_test.cc)

threadpool_doctest(stopping stop/until_test.cc stop/keep_alive_test.cc future/cancel_test.cc
  future/shared_future_test.cc timers/timeout_test.cc)

threadpool_doctest(workloads workload/workload_test.cc workload/shares_test.cc
  workload/debt_test.cc workload/shedding_test.cc pool/yield_test.cc queue/closing_test.cc)

threadpool_doctest(data loops/scratch_test.cc loops/algorithms_test.cc loops/pace_test.cc
  graph/pipeline_test.cc
  graph/graph_test.cc)

threadpool_doctest(testing testing/manual_test.cc testing/seeds_test.cc inspect/waits_test.cc
  inspect/drawing_test.cc)
target_compile_features(testing_test PRIVATE cxx_std_20)

threadpool_doctest(together waiting/waiting_test.cc together/fairness_test.cc
  together/scaling_test.cc)

threadpool_doctest(losses together/unhandled_test.cc together/scope_test.cc)
target_compile_features(losses_test PRIVATE cxx_std_20)

threadpool_doctest(coroutine coroutine/coroutine_test.cc coroutine/task_test.cc
  coroutine/shield_test.cc loops/views_test.cc)
target_compile_features(coroutine_test PRIVATE cxx_std_20)

# With its own copy of thread.cc, which fires some of the hooks.
threadpool_doctest(hooks hooks/hooks_test.cc WITH ../thread.cc)
target_compile_features(hooks_test PRIVATE cxx_std_20)
target_compile_definitions(hooks_test PRIVATE THREADPOOL_TRACE_HEADER="hooks/recorder.hh")
target_link_libraries(hooks_test PRIVATE threadpool_dependencies)
threadpool_do_not_optimise(hooks_test)

if(THREADPOOL_TEST_FAULTS)
  set(wrap_resources LINKER:--wrap=malloc,--wrap=free,--wrap=pthread_create,--wrap=sched_yield)
  threadpool_doctest(faults together/memory_test.cc pool/failure_test.cc
    lending/lending_failure_test.cc future/future_failure_test.cc inspect/inspector_failure_test.cc
    stop/stop_failure_test.cc workload/workload_failure_test.cc graph/graph_failure_test.cc
    pool/cpu_yield_test.cc pool/background_test.cc WITH faults/injector.cc)
  target_compile_features(faults_test PRIVATE cxx_std_20)
  target_link_options(faults_test PRIVATE ${wrap_resources})
  target_compile_definitions(faults_test PRIVATE $<$<BOOL:${CMAKE_CROSSCOMPILING}>:TEST_EMULATED>)

  threadpool_program(programs programs/main.cc programs/run.cc programs/calls.cc programs/probes.cc
    programs/manual.cc programs/costs.cc faults/injector.cc)
  target_include_directories(programs PRIVATE .)
  target_compile_definitions(programs PRIVATE THREADPOOL_TRACE_HEADER="programs/trace.hh")
  target_compile_features(programs PRIVATE cxx_std_20)
  target_link_options(programs PRIVATE ${wrap_resources}
    LINKER:--wrap=_ZNSt6chrono3_V212steady_clock3nowEv)
  if(sanitized)
    add_test(NAME programs COMMAND programs 1 1000)
  else()
    add_test(NAME programs COMMAND programs 1 5000)
  endif()

  threadpool_doctest(generator programs/generator_test.cc)
  target_compile_features(generator_test PRIVATE cxx_std_20)
endif()

# These show what compiles, links and exits, to which a sanitizer adds nothing.
if(NOT sanitized)
  threadpool_program(no_exceptions variants/no_exceptions.cc ../thread.cc)
  target_include_directories(no_exceptions PRIVATE .)
  target_link_libraries(no_exceptions PRIVATE threadpool_dependencies)
  if(NOT MSVC)
    target_compile_options(no_exceptions PRIVATE -fno-exceptions)
  endif()
  threadpool_do_not_optimise(no_exceptions)
  set_target_properties(no_exceptions PROPERTIES UNITY_BUILD OFF)
  add_test(NAME no_exceptions COMMAND no_exceptions)

  # It links only if the core needs no feature.
  threadpool_program(core_only variants/core_only.cc ../thread.cc)
  target_compile_definitions(core_only PRIVATE THREADPOOL_DETAIL_CORE_ONLY)
  target_include_directories(core_only PRIVATE . ..)
  target_include_directories(core_only SYSTEM PRIVATE
    $<TARGET_PROPERTY:threadpool,INTERFACE_SYSTEM_INCLUDE_DIRECTORIES>)
  set_target_properties(core_only PROPERTIES UNITY_BUILD OFF LINK_LIBRARIES "")
  target_link_libraries(core_only PRIVATE
    threadpool_dependencies Threads::Threads ${threadpool_atomic})
  target_compile_features(core_only PRIVATE cxx_std_17)
  threadpool_do_not_optimise(core_only)
  add_test(NAME core_only COMMAND core_only)

  threadpool_program(exit_in_task variants/exit_in_task.cc)
  target_include_directories(exit_in_task PRIVATE .)
  threadpool_do_not_optimise(exit_in_task)
  add_test(NAME exit_in_task COMMAND exit_in_task)
  add_test(NAME exit_in_loop COMMAND exit_in_task loop)
endif()

threadpool_doctest(mixed variants/mixed_test.cc WITH variants/mixed_other.cc variants/mixed_none.cc)
target_compile_features(mixed_test PRIVATE cxx_std_20)
threadpool_do_not_optimise(mixed_test)  # Nothing is inlined.

threadpool_program(soak soak/soak.cc soak/hop.cc)
target_include_directories(soak PRIVATE .)
target_compile_features(soak PRIVATE cxx_std_20)
target_compile_definitions(soak PRIVATE THREADPOOL_TRACE_HEADER="soak/quiet.hh")
if(CMAKE_CXX_FLAGS MATCHES -fsanitize=address)
  # Inlining can move a local into a coroutine's frame. UBSan would prevent that.
  set_source_files_properties(soak/hop.cc PROPERTIES COMPILE_OPTIONS "-O1;-fno-sanitize=undefined")
endif()
if(sanitized OR CMAKE_CROSSCOMPILING)
  add_test(NAME soak COMMAND soak mix 1 1000000 1000)
else()
  add_test(NAME soak COMMAND soak mix 1 3000000 3000)
endif()

if(THREADPOOL_TEST_NATIVE)
  add_library(plugin MODULE process/plugin.cc ../thread.cc)
  target_link_libraries(plugin PRIVATE threadpool::threadpool threadpool_dependencies)
  threadpool_warn(plugin)
  threadpool_do_not_optimise(plugin)
  target_compile_options(plugin PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)  # So it unloads.
  threadpool_doctest(life process/life_test.cc)
  target_compile_definitions(life_test PRIVATE PLUGIN_PATH="$<TARGET_FILE:plugin>")
  target_link_libraries(life_test PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(life_test plugin)

  # The same cases with each Asio that is installed. They are slow to optimise.
  find_path(THREADPOOL_boost_asio_DIR boost/asio/execution.hpp)
  find_path(THREADPOOL_standalone_asio_DIR asio/execution.hpp)
  foreach(asio boost_asio standalone_asio)
    if(THREADPOOL_${asio}_DIR)
      threadpool_program(${asio}_test asio/asio_test.cc)
      target_link_libraries(${asio}_test PRIVATE test_main)
      target_include_directories(${asio}_test SYSTEM PRIVATE ${THREADPOOL_${asio}_DIR})
      target_compile_definitions(${asio}_test PRIVATE TEST_${asio})
      target_compile_features(${asio}_test PRIVATE cxx_std_20)
      threadpool_do_not_optimise(${asio}_test)
      add_test(NAME ${asio} COMMAND ${asio}_test)
    endif()
  endforeach()
  if(THREADPOOL_standalone_asio_DIR)
    target_include_directories(soak SYSTEM PRIVATE ${THREADPOOL_standalone_asio_DIR})
    target_compile_definitions(soak PRIVATE SOAK_ASIO)
  endif()
  add_subdirectory(build)
endif()

if(THREADPOOL_TEST_MODEL)
  add_subdirectory(model)
endif()
