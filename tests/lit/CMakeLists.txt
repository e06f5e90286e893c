find_program(PARTITA_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

add_test(NAME lit COMMAND ${PARTITA_LIT} --verbose --workers=1
  --path $<TARGET_FILE_DIR:partita-opt> --path ${LLVM_TOOLS_BINARY_DIR}
  --param scratch=${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
