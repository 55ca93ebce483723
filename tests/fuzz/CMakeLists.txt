# Each NAME_fuzz.cpp is a libFuzzer target: see docs/internals/testing.md. In an ordinary build, replay.cpp
# stands in for libFuzzer, and each target is a test that tries a few thousand mutations of its seed.
if(CAMSHAFT_FUZZ)
  add_library(cam_fuzz_driver INTERFACE)
  target_link_options(cam_fuzz_driver INTERFACE -fsanitize=fuzzer)
else()
  add_library(cam_fuzz_driver STATIC replay.cpp)
  target_link_libraries(cam_fuzz_driver PRIVATE cam_base)
endif()
add_custom_target(fuzzers)

# camshaft_fuzzer(NAME LIBRARY SEED...), where each seed is a file under tests/.
function(camshaft_fuzzer name library)
  add_executable(${name}_fuzz ${name}_fuzz.cpp)
  target_link_libraries(${name}_fuzz PRIVATE ${library} cam_fuzz_driver)
  add_dependencies(fuzzers ${name}_fuzz)
  add_test(NAME ${name}_fuzz COMMAND ${name}_fuzz ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
endfunction()

camshaft_fuzzer(cache cam_base fuzz/seeds/calibration.cache fuzz/seeds/timing.cache)
camshaft_fuzzer(npy cam_io plan/data/format_1/output_1.npy)
camshaft_fuzzer(onnx cam_onnx fuzz/seeds/model.onnx)
camshaft_fuzzer(picture cam_io fuzz/seeds/picture.bmp fuzz/seeds/picture.png fuzz/seeds/picture.tif)
camshaft_fuzzer(plan cam_plan plan/data/format_1/model.plan)
camshaft_fuzzer(program cam_cuda fuzz/seeds/program.bin)
camshaft_fuzzer(request "camshaft_service;cam_base" fuzz/seeds/request.txt)
camshaft_fuzzer(shapes cam_io fuzz/seeds/shapes.txt)
camshaft_fuzzer(text cam_ir fuzz/seeds/graph.txt)

# These two parsers need nothing else of their layers.
target_sources(cache_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/src/calibrate/calibration_cache.cpp
                                  ${PROJECT_SOURCE_DIR}/src/cuda/timing_cache.cpp)

camshaft_fuzzer(flags tensorrt_core fuzz/seeds/flags.txt)
foreach(name console flag_table flags shapes)
  target_sources(flags_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/apps/trtexec/${name}.cpp)
endforeach()
target_include_directories(flags_fuzz PRIVATE ${PROJECT_SOURCE_DIR}/apps)
