# Builds everything with ASan and UBSan, for `tools/dev sanitize` and `tools/dev fuzz`.

option(PARTITA_SANITIZE "Build with ASan and UBSan, which needs Clang" OFF)
if(NOT PARTITA_SANITIZE)
  return()
endif()

# Compiled models are shared libraries, so the sanitizers' runtime must be one too.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-x86_64.so
                OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
cmake_path(GET runtime PARENT_PATH runtime_folder)
set(PARTITA_SANITIZER_FLAGS -fsanitize=address,undefined -shared-libsan -Wl,-rpath,${runtime_folder})
# Debian's libraries lack what the checks of virtual tables and of function types need.
add_compile_options(-fsanitize=address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all)
# Checked loops cannot be vectorised, whatever their pragmas ask.
add_compile_options(-Wno-pass-failed)
add_link_options(${PARTITA_SANITIZER_FLAGS})
