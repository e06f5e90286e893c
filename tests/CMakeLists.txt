# The precompiled header of the tests without MLIR. Optimising them takes longer than it saves.
file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(partita_test_headers STATIC ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
partita_options(partita_test_headers)
target_compile_options(partita_test_headers PUBLIC -O0 -pthread)
target_link_libraries(partita_test_headers PUBLIC GTest::gmock nlohmann_json::nlohmann_json)
target_precompile_headers(partita_test_headers PRIVATE support/precompiled.h)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
