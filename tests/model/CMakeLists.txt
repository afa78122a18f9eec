# The shipped code, compiled against the model checker's primitives.
find_path(THREADPOOL_RELACY_DIR relacy/relacy.hpp)
if(NOT THREADPOOL_RELACY_DIR)
  message(FATAL_ERROR "The model checks need Relacy (Debian: relacy-dev)")
endif()

threadpool_doctest(model
  shutdown_model.cc waking_model.cc order_model.cc queue_model.cc group_model.cc deque_model.cc
  sharing_model.cc future_model.cc primitives_model.cc
  WITH checker.cc allocator.cc ../../thread.cc)
target_link_libraries(model_test PRIVATE threadpool_dependencies)
target_include_directories(model_test PRIVATE .)
target_include_directories(model_test SYSTEM PRIVATE ${THREADPOOL_RELACY_DIR})
target_compile_definitions(model_test PRIVATE THREADPOOL_DETAIL_PRIMITIVES="relacy_primitives.hh")
# Relacy jumps between stacks, which a fortified longjmp forbids.
target_compile_options(model_test PRIVATE -UNDEBUG -U_FORTIFY_SOURCE)
