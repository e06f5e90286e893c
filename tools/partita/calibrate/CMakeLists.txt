partita_library(partita_calibrate_tool
  LINK partita_cli partita_compiler partita_formats nlohmann_json::nlohmann_json)

# The probe links a target's runtime, which `partita` itself must be able to start without.
add_library(partita_probe OBJECT probe/main.cc probe/probe.cc)
partita_options(partita_probe)
target_link_libraries(partita_probe PUBLIC partita_runtime nlohmann_json::nlohmann_json)

foreach(target cpu cuda)
  if(NOT TARGET partita_runtime_${target})
    continue()
  endif()
  set(probe partita-probe-${target})
  add_executable(${probe} $<TARGET_OBJECTS:partita_probe>)
  target_link_libraries(${probe} PRIVATE partita_runtime_${target})
  set_target_properties(${probe} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/partita
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(partita_calibrate_tool ${probe})
  install(TARGETS ${probe} RUNTIME DESTINATION libexec/partita)
endforeach()
