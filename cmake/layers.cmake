# camshaft_layer(NAME [HOT] [LINK libraries...]) makes the static library cam_NAME of every .cpp under this folder.
# With no build type, only HOT layers, which loop over tensor elements, get -O2; -O1 builds the rest much sooner.
function(camshaft_layer name)
  cmake_parse_arguments(ARG "HOT" "" "LINK" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(cam_${name} STATIC ${sources})
  target_include_directories(cam_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(cam_${name} PUBLIC ${ARG_LINK})
  if(NOT CMAKE_BUILD_TYPE)
    target_compile_options(cam_${name} PRIVATE $<IF:$<BOOL:${ARG_HOT}>,-O2,-O1>)
  endif()
endfunction()

# camshaft_test(NAME libraries...) makes the GoogleTest program NAME_test of every *_test.cpp under this folder.
function(camshaft_test name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT CAMSHAFT_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)
endfunction()
