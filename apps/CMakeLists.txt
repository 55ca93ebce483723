add_subdirectory(trtexec)
