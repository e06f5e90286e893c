# Writes OUTPUT, which defines what assets.h declares. HTML, STYLE and SCRIPT are lists of files.

set(source "#include \"tools/partita/strategy/report/assets.h\"\n")

function(embed name)
  string(APPEND source "\nconst char partita::report::${name}[] =\n")
  foreach(path ${ARGN})
    file(READ ${path} bytes HEX)
    string(REGEX REPLACE ".." "\\\\x\\0" bytes "${bytes}")
    string(APPEND source "    \"${bytes}\"\n")
  endforeach()
  set(source "${source};\n" PARENT_SCOPE)
endfunction()

embed(kHtml ${HTML})
embed(kStyle ${STYLE})
embed(kScript ${SCRIPT})
file(WRITE ${OUTPUT} "${source}")
