add_subdirectory(wording)
add_subdirectory(serve)
add_subdirectory(camshaft)
add_subdirectory(trtexec)
