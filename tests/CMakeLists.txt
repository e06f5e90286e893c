# The precompiled header of the tests without MLIR. Optimising them takes longer than it saves.
file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(partita_test_headers STATIC ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
partita_options(partita_test_headers)
target_compile_options(partita_test_headers PUBLIC -O0 -pthread)
target_link_libraries(partita_test_headers PUBLIC GTest::gmock nlohmann_json::nlohmann_json)
target_precompile_headers(partita_test_headers PRIVATE support/precompiled.h)

# A program that stays on this machine needs only one build of its step. runtime/folder tests both.
file(CONFIGURE OUTPUT environment.cmake CONTENT "set(ENV{PARTITA_CPU_FLAGS} -march=native)\n")
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES
             ${CMAKE_CURRENT_BINARY_DIR}/environment.cmake)

# Every .mlir file under this folder is a test of partita-opt.
find_program(PARTITA_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
add_test(NAME lit COMMAND ${PARTITA_LIT} --verbose --workers=1
  --path $<TARGET_FILE_DIR:partita-opt> --path ${LLVM_TOOLS_BINARY_DIR}
  --param scratch=${CMAKE_CURRENT_BINARY_DIR}/lit ${CMAKE_CURRENT_SOURCE_DIR})

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt */*/CMakeLists.txt */*/*/CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
