if(NOT PARTITA_PYTHON)
  return()
endif()

file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
foreach(file ${files})
  add_test(NAME python/${file} COMMAND ${PARTITA_PYTHON} -m pytest --quiet ${file}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(python/${file} PROPERTIES TIMEOUT 900 COST 100
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;HF_HUB_OFFLINE=1")
endforeach()
