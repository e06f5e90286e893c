# The Python package. It is also an installation's prefix, so its modules find bin/, lib/ and share/
# above their own folder. In the build tree it is made of links, and build/python can be imported.

set(PARTITA_PYTHON "" CACHE FILEPATH "A Python that has nanobind, to build the package for")
if(PARTITA_PYTHON)
  set(Python_EXECUTABLE ${PARTITA_PYTHON})
elseif(NOT SKBUILD)
  return()
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/partita)
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/partita
  partita/*.py partita/*.pyi partita/py.typed)
foreach(file ${files})
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/partita/${file} ${package}/${file} SYMBOLIC)
endforeach()
foreach(folder bin lib share)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/${folder} ${package}/${folder} SYMBOLIC)
endforeach()

add_custom_target(partita_python)
add_dependencies(partita_python partita)

# partita_python_module(NAME LIBRARIES...): partita._native.NAME, from binding/NAME/*.cc.
function(partita_python_module name)
  file(GLOB sources CONFIGURE_DEPENDS binding/${name}/*.cc)
  if(NOT sources)
    return()
  endif()
  set(target partita_python_${name})
  nanobind_add_module(${target} NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
  partita_options(${target})
  target_link_libraries(${target} PRIVATE ${ARGN})
  target_link_options(${target} PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)
  # MLIR tells types apart by addresses that hidden symbols would duplicate.
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET default
    OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${package}/_native
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  if(SKBUILD)
    install(TARGETS ${target} LIBRARY DESTINATION _native)
  endif()
  add_dependencies(partita_python ${target})
endfunction()

partita_python_module(compiler partita_compiler partita_cli partita_strategy_tool)
partita_python_module(ranks partita_embed partita_runtime)
