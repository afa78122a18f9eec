# The shipped code, compiled against the model checker's primitives.
find_path(THREADPOOL_RELACY_DIR relacy/relacy.hpp)
if(NOT THREADPOOL_RELACY_DIR)
  message(FATAL_ERROR "The model checks need Relacy (Debian: relacy-dev)")
endif()

# Not instrumented, and optimised so that it shares no function with the code that is. Relacy jumps
# between stacks, which a fortified longjmp forbids.
add_library(model_checker OBJECT checker.cc accesses.cc allocator.cc)
target_link_libraries(model_checker PUBLIC threadpool_dependencies ${CMAKE_DL_LIBS})
target_include_directories(model_checker PUBLIC . ../..)
target_include_directories(model_checker SYSTEM PRIVATE ${THREADPOOL_RELACY_DIR})
target_compile_options(model_checker PRIVATE -O3 PUBLIC -UNDEBUG -U_FORTIFY_SOURCE)
target_link_options(model_checker PUBLIC
  LINKER:--wrap=pthread_mutex_lock,--wrap=pthread_mutex_unlock)
set_target_properties(model_checker PROPERTIES UNITY_BUILD OFF)
threadpool_warn(model_checker)

threadpool_doctest(model ../pool/shutdown_model.cc ../pool/waking_model.cc ../queue/order_model.cc
  ../queue/queue_model.cc ../group/group_model.cc ../group/deque_model.cc
  ../lending/lending_model.cc ../future/future_model.cc ../sync/primitives_model.cc
  ../inspect/inspector_model.cc ../pool/pacing_model.cc ../waiting/waiting_model.cc
  ../queue/lock_free_model.cc ../future/cancel_model.cc ../coroutine/task_model.cc
  ../workload/workload_model.cc ../graph/graph_model.cc ../together/scope_model.cc
  ../queue/closing_model.cc ../pool/yield_model.cc ../sync/handshake_model.cc WITH ../../thread.cc)
target_compile_features(model_test PRIVATE cxx_std_20)
target_link_libraries(model_test PRIVATE model_checker)
target_compile_definitions(model_test PRIVATE THREADPOOL_DETAIL_PRIMITIVES="relacy_primitives.hh")
target_compile_options(model_test PRIVATE -g1 -fsanitize=thread  # See races.hh.
  $<$<CXX_COMPILER_ID:GNU>:--param=tsan-instrument-func-entry-exit=0>)
