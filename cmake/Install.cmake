# Everything goes under include/threadpool/, so no bare likely.h lands in a shared folder. No file
# holds an absolute path, so the prefix may be moved.
include(CMakePackageConfigHelpers)

set(headers ${CMAKE_INSTALL_INCLUDEDIR}/threadpool)
set(package ${CMAKE_INSTALL_LIBDIR}/cmake/threadpool)

install(FILES threadpool.hh thread.hh concurrent_queue.h blocking_concurrent_queue.h
  threadpool_trace.h likely.h DESTINATION ${headers})
install(DIRECTORY threadpool DESTINATION ${headers} PATTERN *.ipp EXCLUDE)
install(FILES gdb/threadpool_gdb.py DESTINATION ${CMAKE_INSTALL_DATADIR}/threadpool)
target_compile_definitions(threadpool INTERFACE $<INSTALL_INTERFACE:THREADPOOL_DETAIL_INSTALLED>)

install(TARGETS threadpool EXPORT threadpoolTargets INCLUDES DESTINATION ${headers})
install(EXPORT threadpoolTargets NAMESPACE threadpool:: DESTINATION ${package})
write_basic_package_version_file(threadpoolConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/threadpoolConfig.cmake ${PROJECT_BINARY_DIR}/threadpoolConfigVersion.cmake
  DESTINATION ${package})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR
  BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR} OUTPUT_VARIABLE from_lib_to_include)
configure_file(cmake/threadpool.pc.in threadpool.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/threadpool.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
