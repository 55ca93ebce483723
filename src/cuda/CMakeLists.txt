camshaft_layer(cuda LINK cam_lower cam_passes ${CMAKE_DL_LIBS})

file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS kernels/*.cuh)
set(embed_script ${PROJECT_SOURCE_DIR}/cmake/embed_kernels.cmake)
add_custom_command(
  OUTPUT embedded_files.cpp
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/kernels
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp -P ${embed_script}
  DEPENDS ${kernel_files} ${embed_script}
  VERBATIM)
target_sources(cam_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)
