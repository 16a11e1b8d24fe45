enable_language(C)
add_compile_options(-Os -Wall -Werror "-fmacro-prefix-map=/=WEST_TOPDIR/")
include_directories("$ENV{ZEPHYR_BASE}/include")
add_executable(app)

function(zephyr_include_directories)
  foreach(folder ${ARGN})
    target_include_directories(zephyr_interface INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}/${folder}")
  endforeach()
endfunction()

macro(zephyr_library_named name)
  set(ZEPHYR_CURRENT_LIBRARY ${name})
  add_library(${name} STATIC)
  target_link_libraries(${name} PUBLIC zephyr_interface)
  target_link_libraries(zephyr_libraries INTERFACE ${name})
endmacro()

function(zephyr_library_sources)
  target_sources(${ZEPHYR_CURRENT_LIBRARY} PRIVATE ${ARGN})
endfunction()

function(zephyr_library_compile_options)
  target_compile_options(${ZEPHYR_CURRENT_LIBRARY} PRIVATE ${ARGN})
endfunction()

add_library(zephyr_interface INTERFACE)
add_library(zephyr_libraries INTERFACE)
target_link_libraries(app PRIVATE zephyr_interface zephyr_libraries m)

# The test reads module.yml and Kconfig, and passes on what they say.
add_subdirectory("${EXTRA_ZEPHYR_MODULES}/${MODULE_CMAKE_FOLDER}" module)
