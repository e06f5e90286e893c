set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/strategy/checkpoint.pb.cc ${generated}/strategy/checkpoint.pb.h
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated}
          ${CMAKE_CURRENT_SOURCE_DIR}/checkpoint.proto
  DEPENDS checkpoint.proto)
add_library(partita_checkpoint_proto STATIC ${generated}/strategy/checkpoint.pb.cc)
target_include_directories(partita_checkpoint_proto SYSTEM PUBLIC ${generated})
target_link_libraries(partita_checkpoint_proto PUBLIC protobuf::libprotobuf)

partita_library(partita_strategy GLOB *.cc solver/*.cc
  LINK partita_base partita_checkpoint_proto absl::status absl::statusor)
# Fused multiply-adds round differently, and a plan must be the same on any machine.
target_compile_options(partita_strategy PRIVATE -ffp-contract=off)
# The search spends its time in the solver's loops, which need vectorising.
file(GLOB solver CONFIGURE_DEPENDS solver/*.cc)
set_source_files_properties(${solver} PROPERTIES COMPILE_OPTIONS -O2)
add_subdirectory(formats)
