# Ubuntu 22.04's g++ is GCC 11, with which the CPU's loops would lack their AVX2 and AVX-512 versions. Unless a compiler
# has been chosen, a later one that is installed beside it takes its place.
if(NOT CMAKE_CXX_COMPILER AND NOT CMAKE_TOOLCHAIN_FILE AND "$ENV{CXX}" STREQUAL "")
  execute_process(COMMAND g++ -dumpversion OUTPUT_VARIABLE usual_version OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(usual_version VERSION_LESS 12)
    find_program(later_compiler NAMES g++-14 g++-13 g++-12 NO_CACHE)
    if(later_compiler)
      set(CMAKE_CXX_COMPILER ${later_compiler})
    endif()
  endif()
endif()
