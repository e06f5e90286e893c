cmake_minimum_required(VERSION 3.25)
# pip runs nothing before this file, and the compiler may be among what is missing.
if(SKBUILD)
  execute_process(COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tools/dev prepare ${CMAKE_BINARY_DIR}
                  COMMAND_ERROR_IS_FATAL ANY)
endif()
project(Partita VERSION 0.1.0 LANGUAGES C CXX)

option(PARTITA_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/Sanitize.cmake)
include(cmake/Targets.cmake)
include(third_party/Dependencies.cmake)

add_custom_target(partita_layers
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${PROJECT_SOURCE_DIR}/cmake/Layers.cmake
  COMMENT "Checking the layers" VERBATIM)

foreach(folder base runtime ir strategy backend passes compiler compiler/api tools python)
  add_subdirectory(${folder})
endforeach()
include(cmake/Install.cmake)
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  include(cmake/Package.cmake)
endif()

if(PARTITA_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
