set(html page/page.html)
set(style page/page.css page/graph.css page/charts.css)
# They become one script, in this order.
set(script dom.js format.js plan.js splits.js folds.js schedule.js layout.js summary.js lanes.js
           graph.js details.js search.js charts.js timeline.js pipeline.js memory.js
           tables.js main.js)
list(TRANSFORM script PREPEND page/)

set(assets ${CMAKE_CURRENT_BINARY_DIR}/assets.cc)
add_custom_command(
  OUTPUT ${assets}
  COMMAND ${CMAKE_COMMAND} "-DHTML=${html}" "-DSTYLE=${style}" "-DSCRIPT=${script}"
          -DOUTPUT=${assets} -P embed.cmake
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS embed.cmake ${html} ${style} ${script}
  VERBATIM)

partita_library(partita_report LINK partita_formats nlohmann_json::nlohmann_json)
target_sources(partita_report PRIVATE ${assets})
