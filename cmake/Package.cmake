# `cpack` in the build folder makes a .deb and a tarball of what Install.cmake lists.

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME partita)
set(CPACK_PACKAGE_VENDOR Partita)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Compiler that spreads a neural network over many GPUs")
set(CPACK_PACKAGE_DESCRIPTION
    "Plans, compiles, trains and serves PyTorch, ONNX and Hugging Face models, on GPUs or CPUs.")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_STRIP_FILES ON)
set(CPACK_SOURCE_GENERATOR "")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_MAINTAINER Partita)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# `partita compile` builds its programs with these.
string(JOIN ", " CPACK_DEBIAN_PACKAGE_DEPENDS "cmake (>= 3.22)" g++ "make | ninja-build"
       libopenmpi-dev openmpi-bin libdnnl-dev libzip-dev libdeflate-dev)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libabsl-dev)

include(CPack)
