cmake_minimum_required(VERSION 3.22)
include(cmake/compiler.cmake)
project(camshaft VERSION 0.2.0 LANGUAGES C CXX)

option(CAMSHAFT_BUILD_TESTS "Build the tests" ON)
option(CAMSHAFT_PRECOMPILE "Precompile the standard headers, which shortens a build from cold" OFF)
option(CAMSHAFT_FUZZ "Build tests/fuzz with libFuzzer, ASan and UBSan; needs Clang" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With these, it serves precompiled headers too, and a checkout in another place shares its objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime,locale ${CCACHE})
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    string(APPEND CMAKE_CXX_FLAGS " -fpch-preprocess")
  endif()
endif()

find_package(Threads REQUIRED)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare)
if(CAMSHAFT_FUZZ)
  add_compile_options(-g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=undefined)
  add_link_options(-fsanitize=address,undefined)
endif()
include(cmake/layers.cmake)

# Each layer may include only from those before it.
foreach(folder src/base src/ir src/onnx src/network src/passes src/lower src/cpu src/cuda src/plan src/io src/compile
               src/runtime src/batch src/calibrate src/build src/api apps compat python)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

include(cmake/install.cmake)

if(CAMSHAFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()

if(CAMSHAFT_PRECOMPILE)
  include(cmake/precompile.cmake)
  camshaft_precompile(${PROJECT_SOURCE_DIR})
endif()
