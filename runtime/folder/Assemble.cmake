# Assembles, under share/partita/, the files that every compiled folder gets a copy of, and
# describes the prebuilt libraries in lib/partita/.

set(share ${PROJECT_BINARY_DIR}/share/partita)
set(assembled "")

# Copies the files that match the patterns, given relative to `from`, to the same paths under `to`.
function(partita_assemble from to)
  list(TRANSFORM ARGN PREPEND ${from}/)
  file(GLOB files CONFIGURE_DEPENDS RELATIVE ${from} ${ARGN})
  foreach(file ${files})
    add_custom_command(OUTPUT ${to}/${file} DEPENDS ${from}/${file}
      COMMAND ${CMAKE_COMMAND} -E copy ${from}/${file} ${to}/${file} COMMENT "" VERBATIM)
    list(APPEND assembled ${to}/${file})
  endforeach()
  set(assembled ${assembled} PARENT_SCOPE)
endfunction()

partita_assemble(${CMAKE_CURRENT_LIST_DIR} ${share}/folder CMakeLists.txt)
partita_assemble(${PROJECT_SOURCE_DIR}/base ${share}/folder/runtime/base */*.h */*.cc)
partita_assemble(${PARTITA_RUNTIME_DIR} ${share}/folder/runtime/runtime
  *.cmake core/*.* core/*/* kernels/* devices/cpu/*.* devices/cpu/*/* train/* serve/* cli/*
  abi/*.h abi/*/*.h abi/model/*.cc resident/* folder/*.cc folder/*.map)
# Users' builds name this path; see docs/cpp-api.md.
partita_assemble(${PARTITA_RUNTIME_DIR}/abi/caller ${share}/folder/runtime/backend/runtime/api/caller
  *.cc)
partita_assemble(${PROJECT_SOURCE_DIR}/include ${share}/folder/include
  partita/choices.h partita/generation.h partita/ragged_batch.h partita/runtime.h partita/tensor.h
  partita/training.h)
set(libraries partita_base partita_runtime partita_runtime_cpu)
if(PARTITA_HAS_CUDA)
  partita_assemble(${PARTITA_RUNTIME_DIR} ${share}/folder-cuda/runtime/runtime
    devices/cuda/*.* devices/cuda/*/*)
  list(APPEND libraries partita_runtime_cuda)
endif()
add_custom_target(partita_folder ALL DEPENDS ${assembled})
add_dependencies(partita_folder ${libraries})

# The folders build what they find, so a source that is gone from the tree must go from them too.
file(GLOB_RECURSE present ${share}/*/runtime/base/* ${share}/*/runtime/runtime/*
     ${share}/*/runtime/backend/*)
list(REMOVE_ITEM present ${assembled})
if(present)
  file(REMOVE ${present})
endif()

# Other projects' headers and small libraries, so that a cluster need install none of them.
set(carried ${share}/folder/runtime/third_party)
find_path(PARTITA_JSON_INCLUDE nlohmann/json.hpp REQUIRED)
find_path(PARTITA_CLI_INCLUDE CLI/CLI.hpp REQUIRED)
file(COPY ${PARTITA_JSON_INCLUDE}/nlohmann ${PARTITA_CLI_INCLUDE}/CLI ${PARTITA_ZIP_INCLUDE}/zip.h
          ${PARTITA_ZIP_INCLUDE}/zipconf.h ${PARTITA_DEFLATE_INCLUDE}/libdeflate.h
     DESTINATION ${carried})
file(COPY ${PARTITA_BASE_LIBRARIES} DESTINATION ${carried}/lib FOLLOW_SYMLINK_CHAIN)
foreach(package nlohmann-json3-dev libcli11-dev libzip-dev libdeflate-dev)
  file(GLOB license /usr/share/doc/${package}/copyright)
  file(COPY ${license} DESTINATION ${carried}/licenses/${package})
endforeach()
if(NOT PARTITA_HAS_CUDA)
  file(REMOVE_RECURSE ${share}/folder-cuda)
elseif(EXISTS ${PARTITA_CUDNN_FRONTEND})
  file(COPY ${PARTITA_CUDNN_FRONTEND}/
       DESTINATION ${share}/folder-cuda/runtime/third_party/cudnn_frontend)
endif()
# Every compile copies the folder, and CUTLASS has 27 MB of headers, so they go packed.
if(PARTITA_HAS_CUDA AND EXISTS ${PARTITA_CUTLASS}/VERSION)
  set(packed ${share}/folder-cuda/runtime/third_party/cutlass.tar.zst)
  if(${PARTITA_CUTLASS}/VERSION IS_NEWER_THAN ${packed})
    file(MAKE_DIRECTORY ${share}/folder-cuda/runtime/third_party)
    execute_process(COMMAND ${CMAKE_COMMAND} -E tar cf ${packed} --zstd LICENSE.txt include
                    WORKING_DIRECTORY ${PARTITA_CUTLASS} COMMAND_ERROR_IS_FATAL ANY)
  endif()
endif()

# GNU ld takes longer over a small model than the compiler does.
find_program(PARTITA_GOLD ld.gold)
if(PARTITA_GOLD)
  set(PARTITA_FAST_LINKER -fuse-ld=gold)
endif()
configure_file(${CMAKE_CURRENT_LIST_DIR}/Prebuilt.cmake.in
               ${PROJECT_BINARY_DIR}/lib/partita/Prebuilt.cmake @ONLY)
