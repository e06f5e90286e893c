# What `cmake --install` copies. Its parts find each other by relative paths, so the folders' names
# are fixed and the prefix may be moved.

include(CMakePackageConfigHelpers)

set(installed partita partita-opt partita_api partita_embed)
add_custom_target(partita_package DEPENDS ${installed})
# The names that find_package gives, for a project that has this one as a subdirectory.
add_library(Partita::compiler ALIAS partita_api)
add_library(Partita::runtime ALIAS partita_embed)
target_compile_features(partita_api INTERFACE cxx_std_20)
target_compile_features(partita_embed INTERFACE cxx_std_20)
# CMake would otherwise pad the build's search path with an empty entry, which is the current folder.
set_target_properties(${installed} PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS partita RUNTIME DESTINATION bin)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/partita DESTINATION lib)
install(DIRECTORY ${PROJECT_BINARY_DIR}/share/partita DESTINATION share)

install(FILES ${PROJECT_SOURCE_DIR}/tools/partita/completion.bash
        DESTINATION share/bash-completion/completions RENAME partita)

# A wheel has no use for the rest.
if(SKBUILD)
  return()
endif()
install(TARGETS partita-opt partita_api partita_embed
        RUNTIME DESTINATION bin LIBRARY DESTINATION lib ARCHIVE DESTINATION lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/partita DESTINATION include)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md
        DESTINATION share/doc/partita)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples
        DESTINATION share/doc/partita)

set(package ${PROJECT_BINARY_DIR}/package)
configure_file(${CMAKE_CURRENT_LIST_DIR}/InstallConfig.cmake.in ${package}/PartitaConfig.cmake @ONLY)
write_basic_package_version_file(${package}/PartitaConfigVersion.cmake
                                 COMPATIBILITY AnyNewerVersion)
install(FILES ${package}/PartitaConfig.cmake ${package}/PartitaConfigVersion.cmake
        DESTINATION lib/cmake/Partita)
