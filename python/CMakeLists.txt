# Leaves the whole package in build/python, so that PYTHONPATH=build/python is enough to import it.
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND OR NOT TARGET camshaft)
  message(STATUS "Python's headers were not found, so the Python package is left out")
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

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
add_library(camshaft_native MODULE ${sources})
target_link_libraries(camshaft_native PRIVATE camshaft_service camshaft_wording camshaft Python::Module)
set_target_properties(camshaft_native PROPERTIES OUTPUT_NAME _native PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${package}
                      BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH "$ORIGIN/lib")
# The limited API has the buffer protocol from 3.11 on.
if(Python_VERSION VERSION_GREATER_EQUAL 3.11)
  target_compile_definitions(camshaft_native PRIVATE Py_LIMITED_API=0x030B0000)
  set_target_properties(camshaft_native PROPERTIES SUFFIX .abi3.so)
endif()
if(NOT CMAKE_BUILD_TYPE)
  target_compile_options(camshaft_native PRIVATE -O1)
endif()

add_custom_target(camshaft_python ALL DEPENDS camshaft_native ${copies})

if(SKBUILD)
  install(TARGETS camshaft_native LIBRARY DESTINATION .)
endif()
