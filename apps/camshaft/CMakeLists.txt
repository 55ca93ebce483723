file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(camshaft_command ${sources})
set_target_properties(camshaft_command PROPERTIES OUTPUT_NAME camshaft)
target_link_libraries(camshaft_command PRIVATE camshaft_server camshaft_wording cam_api)
