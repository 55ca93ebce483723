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

# A compiled program is loaded only by a build of the same sources of these layers.
set(digest_script ${PROJECT_SOURCE_DIR}/cmake/source_digest.cmake)
file(GLOB_RECURSE digested_files CONFIGURE_DEPENDS ../base/*.cpp ../base/*.h ../ir/*.cpp ../ir/*.h ../lower/*.cpp
     ../lower/*.h *.cpp *.h *.cuh)
add_custom_command(
  OUTPUT source_identity.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src -DFOLDERS=base,ir,lower,cuda -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/source_identity.cpp -P ${digest_script}
  DEPENDS ${digested_files} ${digest_script}
  VERBATIM)
target_sources(cam_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/source_identity.cpp)
