add_executable(write_pages write_pages.cc)
partita_options(write_pages)
set_target_properties(write_pages PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_link_libraries(write_pages PRIVATE partita_report partita_formats)

# Debian's Selenium is there for the system's Python alone.
find_program(PARTITA_BROWSER_PYTHON python3 HINTS /usr/bin REQUIRED)
add_test(NAME report_in_browser
  COMMAND ${PARTITA_BROWSER_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/report_test.py -v)
set_tests_properties(report_in_browser PROPERTIES TIMEOUT 900
  ENVIRONMENT "PARTITA=$<TARGET_FILE:partita>;WRITE_PAGES=$<TARGET_FILE:write_pages>")
