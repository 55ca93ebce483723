# A project of its own: cmake -S examples/cpp -B out -DCMAKE_PREFIX_PATH=$(python -m camshaft --cmake-prefix)
cmake_minimum_required(VERSION 3.22)
project(camshaft_examples LANGUAGES C CXX)

find_package(camshaft 0.1 REQUIRED)

add_executable(run_model run_model.cpp)
target_link_libraries(run_model PRIVATE camshaft::camshaft)

add_executable(check_model check_model.c)
target_link_libraries(check_model PRIVATE camshaft::camshaft)

add_executable(tensorrt_style tensorrt_style.cpp)
target_link_libraries(tensorrt_style PRIVATE camshaft::nvinfer camshaft::nvonnxparser)
set_target_properties(tensorrt_style PROPERTIES CXX_STANDARD 11)
