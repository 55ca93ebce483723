add_subdirectory(camshaft)
add_subdirectory(trtexec)
