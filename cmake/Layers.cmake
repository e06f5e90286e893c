# Which folder may include which. The build runs this as a script, and stops at a wrong include:
#   cmake -DROOT=FOLDER -P cmake/Layers.cmake

cmake_minimum_required(VERSION 3.25)

# layer(FOLDER ALLOWED...): the files under FOLDER may include each other, and what is allowed. A
# file belongs to the innermost layer that holds it.
macro(layer folder)
  list(APPEND layers ${folder})
  set(allowed_in_${folder} ${folder} ${ARGN})
endmacro()

# A compiled folder holds these, and builds where Partita's own dependencies are not installed.
layer(include partita absl)
layer(base/support)
layer(base/layout base/support)
layer(base/schedules base/support base/layout partita/choices.h)
layer(base/tensors base/support base/layout)
layer(base/program base/support base/layout base/schedules partita/choices.h)
layer(base/checkpoints base)
layer(runtime/core base runtime/kernels/math.h)
layer(runtime/kernels base runtime/core)
layer(runtime/devices/cpu base runtime/core runtime/kernels)
layer(runtime/devices/cuda base runtime/core runtime/kernels)
layer(runtime/train base partita runtime/core)
layer(runtime/serve base partita runtime/core)
layer(runtime/cli base partita runtime/core runtime/train runtime/serve runtime/resident)
layer(runtime/abi base partita runtime/core runtime/train runtime/serve)
layer(runtime/resident base runtime/core runtime/abi)
layer(runtime/folder runtime/cli)

set(mlir mlir llvm)
layer(ir base ${mlir})
layer(strategy/solver base)
layer(strategy/plan base partita/options.h absl)
layer(strategy/options base strategy/plan partita/options.h absl)
layer(strategy/cost base strategy/plan)
layer(strategy/formats base strategy absl google)
# Of the runtime, the back end sees only what generated code does.
layer(backend base ir strategy/plan strategy/cost runtime/core/step.h runtime/kernels ${mlir})
# None of these may include backend/emit, which alone spells C++.
layer(backend/graph base ir ${mlir})
layer(backend/kernels base ir backend/graph ${mlir})
layer(backend/step base ir backend/backend.h backend/graph backend/kernels runtime/kernels ${mlir})
layer(backend/calls base ir backend/backend.h backend/graph backend/step runtime/core/step.h
      runtime/kernels ${mlir})
layer(passes base ir strategy/plan ${mlir})
# The planner prices what the back end does, by the back end's own rules.
layer(passes/plan base ir strategy passes backend ${mlir})
layer(compiler/import/arrays base ir ${mlir})
layer(compiler/import base ir partita/options.h ${mlir} google onnx)
layer(compiler base ir strategy passes backend runtime partita absl ${mlir})
layer(tools base ir strategy passes backend runtime compiler partita absl google onnx ${mlir})

# Headers under other folders, such as the standard library's, are open to all.
set(guarded "base|ir|strategy|passes|backend|runtime|compiler|tools|tests|benchmarks|include")
string(APPEND guarded "|partita|mlir|llvm|absl|google|onnx|\\.\\.")

function(find_layer file result)
  set(folder ${file})
  while(folder AND NOT folder IN_LIST layers)
    cmake_path(GET folder PARENT_PATH folder)
  endwhile()
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

set(patterns "")
foreach(folder include base runtime ir strategy backend passes compiler tools)
  foreach(extension h cc cu cuh)
    list(APPEND patterns ${ROOT}/${folder}/*.${extension})
  endforeach()
endforeach()
file(GLOB_RECURSE files RELATIVE ${ROOT} ${patterns})

set(faults "")
foreach(file ${files})
  find_layer(${file} own)
  if(NOT own)
    string(APPEND faults "  ${file} is in no layer\n")
    continue()
  endif()
  list(JOIN allowed_in_${own} "|" allowed)
  file(STRINGS ${ROOT}/${file} lines REGEX "^ *# *include *[\"<](${guarded})/")
  foreach(line IN LISTS lines)
    string(REGEX REPLACE "^[^\"<]*[\"<]([^\">]*).*" "\\1" header "${line}")
    if(NOT header MATCHES "^(${allowed})(/|$)" OR header MATCHES "\\.\\./")
      string(REPLACE "|" ", " listed "${allowed}")
      string(APPEND faults "  ${file} includes ${header}, but ${own} may use only ${listed}\n")
    endif()
  endforeach()
endforeach()
if(faults)
  message(FATAL_ERROR "Against the layers of cmake/Layers.cmake:\n${faults}")
endif()
