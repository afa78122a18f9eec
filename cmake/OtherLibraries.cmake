# The libraries of examples/one_pool. Each that is installed gets a target PkgConfig::OTHER_NAME,
# and its name in `other_libraries`.
set(other_libraries "")
find_package(PkgConfig QUIET)

function(find_other_library name)
  pkg_check_modules(OTHER_${name} QUIET IMPORTED_TARGET ${ARGN})
  if(OTHER_${name}_FOUND)
    set(other_libraries ${other_libraries} ${name} PARENT_SCOPE)
  endif()
endfunction()

if(PKG_CONFIG_FOUND AND NOT CMAKE_CROSSCOMPILING)
  find_other_library(fftw fftw3>=3.3.9)
  find_other_library(eigen eigen3)
  find_other_library(libjxl libjxl>=0.7 libjxl_threads)
  find_other_library(httplib cpp-httplib)
endif()
if(TARGET PkgConfig::OTHER_fftw)
  target_link_libraries(PkgConfig::OTHER_fftw INTERFACE fftw3_threads)
endif()
