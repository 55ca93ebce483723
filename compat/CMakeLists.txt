include(GNUInstallDirs)

add_library(cam_tensorrt_common STATIC common/reports.cpp)
target_include_directories(cam_tensorrt_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cam_tensorrt_common PUBLIC camshaft camshaft_wording)

file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/include include/*.h)
file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "_library.cpp$")

# camshaft_tensorrt(FOLDER ...) lays out FOLDER/include and FOLDER/lib as a TensorRT release does, so that a project
# takes them by its usual TensorRT path and nothing else sees them. Versions 8 and 10 differ in the width of Dims.
function(camshaft_tensorrt folder suffix major minor patch version_code)
  set(root ${PROJECT_BINARY_DIR}/${folder})
  set(destination ${CMAKE_INSTALL_LIBDIR}/camshaft/${folder})
  configure_file(include/NvInferVersion.h.in ${root}/include/NvInferVersion.h @ONLY)
  foreach(header ${headers})
    configure_file(include/${header} ${root}/include/${header} COPYONLY)
  endforeach()
  install(DIRECTORY ${root}/include DESTINATION ${destination})

  add_library(nvinfer${suffix} SHARED ${sources})
  add_library(nvonnxparser${suffix} SHARED src/onnx_parser_library.cpp)
  add_library(nvinfer_plugin${suffix} SHARED src/plugin_library.cpp)
  target_include_directories(nvinfer${suffix} BEFORE PRIVATE include)
  target_include_directories(nvinfer${suffix} INTERFACE $<INSTALL_INTERFACE:${destination}/include>)
  target_include_directories(nvinfer${suffix} PUBLIC $<BUILD_INTERFACE:${root}/include>)
  target_link_libraries(nvonnxparser${suffix} PUBLIC nvinfer${suffix})
  target_link_libraries(nvinfer_plugin${suffix} PUBLIC nvinfer${suffix})
  foreach(name nvinfer nvonnxparser nvinfer_plugin)
    target_link_libraries(${name}${suffix} PRIVATE cam_tensorrt_common ${CMAKE_DL_LIBS})
    target_link_options(${name}${suffix} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
    # With no version in its name, a program that was linked against the real TensorRT never loads it by mistake.
    set_target_properties(${name}${suffix} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${root}/lib
                          BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH "$ORIGIN;$ORIGIN/../../..")
    install(TARGETS ${name}${suffix} EXPORT camshaft LIBRARY DESTINATION ${destination}/lib)
  endforeach()
endfunction()

camshaft_tensorrt(tensorrt "" 10 16 0 101600)
camshaft_tensorrt(tensorrt8 8 8 6 1 8601)
