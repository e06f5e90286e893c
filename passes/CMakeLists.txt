partita_library(partita_pass_support LINK partita_ir)
partita_uses_mlir(partita_pass_support)

foreach(phase normalize plan partition pipeline autodiff generate)
  add_subdirectory(${phase})
endforeach()
