# How this project's libraries and tests are declared.

find_program(PARTITA_CCACHE ccache)
if(PARTITA_CCACHE)
  # Without these settings ccache passes over every file that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      ${PARTITA_CCACHE})
endif()

# Another project's compiler may warn of more, which is not its user's concern.
if(PROJECT_IS_TOP_LEVEL)
  set(PARTITA_WARNINGS -Wall -Wextra -Werror -Wno-sign-compare -Wno-missing-field-initializers)
else()
  set(PARTITA_WARNINGS -w)
endif()

function(partita_options target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:${PARTITA_WARNINGS}>"
    # Debian's abseil was built with the older name mangling.
    "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fclang-abi-compat=17;SHELL:-Xclang -fno-pch-timestamp>")
endfunction()

# A target that uses MLIR shares the dialect's precompiled header. A large one may name more headers,
# and gets its own.
function(partita_uses_mlir target)
  if(ARGN)
    list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
    target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/ir/precompiled.h ${ARGN})
  else()
    target_precompile_headers(${target} REUSE_FROM partita_ir)
  endif()
endfunction()

# For code in which no time is spent, so that it builds sooner. The fast register allocator would
# save more, but in optimised code it loses values that exception handlers read.
set(PARTITA_COLD_FLAGS "")
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  set(PARTITA_COLD_FLAGS -mllvm=-inline-threshold=40)
endif()

# partita_cold(TARGETS...)
function(partita_cold)
  set_property(TARGET ${ARGN} APPEND PROPERTY COMPILE_OPTIONS ${PARTITA_COLD_FLAGS})
endfunction()

# partita_cold_sources(PATTERNS...): the same for some files of the current folder's targets.
function(partita_cold_sources)
  file(GLOB sources ${ARGN})
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS ${PARTITA_COLD_FLAGS})
endfunction()

# Any other large target has one of its own, since a header suits only the flags that built it.
function(partita_precompile target)
  target_precompile_headers(${target} PRIVATE
    <algorithm> <chrono> <filesystem> <functional> <map> <set> <sstream> ${ARGN})
endfunction()

# partita_library(NAME [GLOB patterns...] [LINK libraries...]); the sources default to *.cc.
function(partita_library name)
  cmake_parse_arguments(ARG "" "" "GLOB;LINK" ${ARGN})
  if(NOT ARG_GLOB)
    set(ARG_GLOB *.cc)
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_GLOB})
  add_library(${name} STATIC ${sources})
  partita_options(${name})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
endfunction()

# partita_test(NAME [MLIR] [GLOB patterns...] [LINK libraries...]); the sources default to *_test.cc.
function(partita_test name)
  cmake_parse_arguments(ARG "MLIR" "" "GLOB;LINK" ${ARGN})
  if(NOT ARG_GLOB)
    set(ARG_GLOB *_test.cc)
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_GLOB})
  add_executable(${name} ${sources})
  partita_options(${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_link_libraries(${name} PRIVATE ${ARG_LINK} GTest::gmock GTest::gtest_main)
  # An executable is otherwise built with -fPIE, which a library's precompiled header does not suit.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC)
  if(ARG_MLIR)
    partita_uses_mlir(${name})
  else()
    target_precompile_headers(${name} REUSE_FROM partita_test_headers)
    target_link_libraries(${name} PRIVATE partita_test_headers)
  endif()
  target_compile_definitions(${name} PRIVATE
    PARTITA_SOURCE_DIR="${PROJECT_SOURCE_DIR}" PARTITA_BINARY_DIR="${PROJECT_BINARY_DIR}")
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 900)
endfunction()
