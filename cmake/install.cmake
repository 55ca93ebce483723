# What `cmake --install` and the wheel hold. compat/ and python/ add their own parts.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

target_include_directories(camshaft INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(camshaft INTERFACE cxx_std_17)
set_target_properties(camshaft_command trtexec PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
install(DIRECTORY include/camshaft TYPE INCLUDE)
install(TARGETS camshaft_command trtexec)

if(SKBUILD)
  # A wheel holds no links, so the library is there once, under the name that programs load.
  install(TARGETS camshaft EXPORT camshaft LIBRARY NAMELINK_SKIP)
else()
  install(TARGETS camshaft EXPORT camshaft)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/camshaft)
install(EXPORT camshaft NAMESPACE camshaft:: FILE camshaftConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(camshaftConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/camshaftConfigVersion.cmake DESTINATION ${package_folder})
