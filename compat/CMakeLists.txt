include(GNUInstallDirs)

# TensorRT's rules, for every version and language. It is shared, so that a process has one registry of plugins.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS core/*.cpp layers/*.cpp plugins/*.cpp building/*.cpp)
add_library(cam_tensorrt STATIC ${core_sources})
set_target_properties(cam_tensorrt PROPERTIES CXX_VISIBILITY_PRESET default)
target_include_directories(cam_tensorrt PRIVATE . include)
target_link_libraries(cam_tensorrt PRIVATE camshaft camshaft_wording ${CMAKE_DL_LIBS})
add_library(camshaft_tensorrt SHARED $<TARGET_OBJECTS:cam_tensorrt>)
target_link_libraries(camshaft_tensorrt PRIVATE camshaft camshaft_wording ${CMAKE_DL_LIBS})
target_link_options(camshaft_tensorrt PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/core/exports.map)
set_target_properties(camshaft_tensorrt PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
install(TARGETS camshaft_tensorrt EXPORT camshaft)

# What the front ends link.
add_library(tensorrt_core INTERFACE)
target_include_directories(tensorrt_core INTERFACE . include)
target_link_libraries(tensorrt_core INTERFACE camshaft_tensorrt camshaft camshaft_wording)

file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/include include/*.h include/*.inc)
file(GLOB sources CONFIGURE_DEPENDS cpp/*.cpp)
list(FILTER sources EXCLUDE REGEX "_library.cpp$")

# camshaft_tensorrt(FOLDER ...) lays out FOLDER/include and FOLDER/lib as a TensorRT release does, so that a project
# takes them by its usual TensorRT path and nothing else sees them. The versions differ in the layout of Dims.
function(camshaft_tensorrt folder suffix major minor patch version_code)
  set(root ${PROJECT_BINARY_DIR}/${folder})
  set(destination ${CMAKE_INSTALL_LIBDIR}/camshaft/${folder})
  configure_file(include/NvInferVersion.h.in ${root}/include/NvInferVersion.h @ONLY)
  foreach(header ${headers})
    configure_file(include/${header} ${root}/include/${header} COPYONLY)
  endforeach()
  install(DIRECTORY ${root}/include DESTINATION ${destination})

  add_library(nvinfer${suffix} SHARED ${sources})
  add_library(nvonnxparser${suffix} SHARED cpp/onnx_parser_library.cpp)
  add_library(nvinfer_plugin${suffix} SHARED cpp/plugin_library.cpp)
  target_include_directories(nvinfer${suffix} BEFORE PRIVATE include)
  target_include_directories(nvinfer${suffix} INTERFACE $<INSTALL_INTERFACE:${destination}/include>)
  target_include_directories(nvinfer${suffix} PUBLIC $<BUILD_INTERFACE:${root}/include>)
  target_link_libraries(nvonnxparser${suffix} PUBLIC nvinfer${suffix})
  target_link_libraries(nvinfer_plugin${suffix} PUBLIC nvinfer${suffix})
  set(names nvinfer nvonnxparser nvinfer_plugin)
  if(major GREATER_EQUAL 10)
    add_library(nvinfer_safe${suffix} SHARED cpp/safe_library.cpp)
    target_link_libraries(nvinfer_safe${suffix} PUBLIC nvinfer${suffix})
    list(APPEND names nvinfer_safe)
  endif()
  foreach(name ${names})
    target_link_libraries(${name}${suffix} PRIVATE tensorrt_core ${CMAKE_DL_LIBS})
    target_link_options(${name}${suffix} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/cpp/exports.map)
    # With no version in its name, a program that was linked against the real TensorRT never loads it by mistake.
    set_target_properties(${name}${suffix} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${root}/lib
                          BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH "$ORIGIN;$ORIGIN/../../..")
    install(TARGETS ${name}${suffix} EXPORT camshaft LIBRARY DESTINATION ${destination}/lib)
  endforeach()
endfunction()

camshaft_tensorrt(tensorrt "" 10 16 0 101600)
camshaft_tensorrt(tensorrt8 8 8 6 1 8601)
camshaft_tensorrt(tensorrt7 7 7 2 3 7203)
