# Leaves the whole package in build/python, so that PYTHONPATH=build/python is enough to import it.
include(${PROJECT_SOURCE_DIR}/cmake/python.cmake)
if(NOT Python_FOUND OR NOT TARGET camshaft)
  message(STATUS "Python's headers or nanobind were not found, so the Python package is left out")
  return()
endif()

set(package ${PROJECT_BINARY_DIR}/python/camshaft)

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/camshaft
     camshaft/*.py camshaft/*.pyi camshaft/py.typed)
set(copies)
foreach(module ${modules})
  add_custom_command(OUTPUT ${package}/${module} DEPENDS camshaft/${module}
                     COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/camshaft/${module} ${package}/${module})
  list(APPEND copies ${package}/${module})
endforeach()

# torch.compile finds its back ends through entry points, which a wheel gets from pyproject.toml.
set(entry_points ${PROJECT_BINARY_DIR}/python/camshaft_build_tree-0.dist-info)
file(WRITE ${entry_points}/METADATA "Metadata-Version: 2.1\nName: camshaft-build-tree\nVersion: 0\n")
file(WRITE ${entry_points}/entry_points.txt "[torch_dynamo_backends]\ncamshaft = camshaft.torch:backend\n")

add_custom_target(camshaft_python ALL DEPENDS ${copies})

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
camshaft_python_module(camshaft_native _native ${sources})
target_link_libraries(camshaft_native PRIVATE camshaft_service camshaft_wording camshaft ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/compat/python/*.cpp)
camshaft_python_module(camshaft_tensorrt_native tensorrt/_core ${sources})
target_link_libraries(camshaft_tensorrt_native PRIVATE tensorrt_core)
if(NOT CMAKE_BUILD_TYPE)
  target_compile_options(camshaft_tensorrt_native PRIVATE -O0)  # It only passes calls on.
endif()
