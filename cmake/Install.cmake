# Everything goes under include/threadpool/, so no bare likely.h lands in a shared folder.
include(CMakePackageConfigHelpers)

set(headers ${CMAKE_INSTALL_INCLUDEDIR}/threadpool)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/threadpool)

install(FILES threadpool.hh thread.hh concurrent_queue.h blocking_concurrent_queue.h
  threadpool_trace.h likely.h DESTINATION ${headers})
install(DIRECTORY threadpool DESTINATION ${headers} PATTERN src EXCLUDE)
if(THREADPOOL_MOODYCAMEL_DIR)
  target_include_directories(threadpool SYSTEM INTERFACE
    $<INSTALL_INTERFACE:${THREADPOOL_MOODYCAMEL_DIR}>)
else()
  install(FILES ${threadpool_moodycamel}/concurrentqueue.h DESTINATION ${headers})
endif()
target_compile_definitions(threadpool INTERFACE $<INSTALL_INTERFACE:THREADPOOL_DETAIL_INSTALLED>)

install(TARGETS threadpool EXPORT threadpoolTargets INCLUDES DESTINATION ${headers})
install(EXPORT threadpoolTargets NAMESPACE threadpool:: DESTINATION ${package})
write_basic_package_version_file(threadpoolConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/threadpoolConfig.cmake ${PROJECT_BINARY_DIR}/threadpoolConfigVersion.cmake
  DESTINATION ${package})
