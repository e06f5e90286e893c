include(Libraries.cmake)
partita_add_cpu_runtime()

include(folder/Assemble.cmake)
