camshaft_layer(plan LINK cam_lower cam_cuda)

find_program(FLATC flatc REQUIRED)
add_custom_command(
  OUTPUT schema_generated.h
  COMMAND ${FLATC} --cpp --scoped-enums -o ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/schema.fbs
  DEPENDS schema.fbs
  VERBATIM)
add_custom_target(cam_plan_schema DEPENDS schema_generated.h)
add_dependencies(cam_plan cam_plan_schema)
target_include_directories(cam_plan SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
