add_custom_command(
  OUTPUT ${generated}/strategy/formats/mindspore.pb.cc ${generated}/strategy/formats/mindspore.pb.h
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated}
          ${CMAKE_CURRENT_SOURCE_DIR}/mindspore.proto
  DEPENDS mindspore.proto)
add_library(partita_mindspore_proto STATIC ${generated}/strategy/formats/mindspore.pb.cc)
target_include_directories(partita_mindspore_proto SYSTEM PUBLIC ${generated})
target_link_libraries(partita_mindspore_proto PUBLIC protobuf::libprotobuf)

partita_library(partita_formats
  LINK partita_strategy partita_mindspore_proto nlohmann_json::nlohmann_json)
