set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_library(partita_messages STATIC)
foreach(schema strategy/checkpoint strategy/formats/mindspore)
  add_custom_command(OUTPUT ${generated}/${schema}.pb.cc ${generated}/${schema}.pb.h
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated}
            ${PROJECT_SOURCE_DIR}/${schema}.proto
    DEPENDS ${PROJECT_SOURCE_DIR}/${schema}.proto)
  target_sources(partita_messages PRIVATE ${generated}/${schema}.pb.cc)
endforeach()
target_include_directories(partita_messages SYSTEM PUBLIC ${generated})
target_link_libraries(partita_messages PUBLIC protobuf::libprotobuf)

partita_library(partita_formats LINK partita_strategy partita_messages nlohmann_json::nlohmann_json)
partita_precompile(partita_formats <nlohmann/json.hpp> <google/protobuf/message.h>)
partita_cold(partita_formats partita_messages)
