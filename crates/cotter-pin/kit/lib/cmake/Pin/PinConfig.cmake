# With the kit on CMAKE_PREFIX_PATH: find_package(Pin), and then add_pintool(NAME SOURCE...).

get_filename_component(PIN_ROOT "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(PIN_EXECUTABLE "${PIN_ROOT}/pin")

if(NOT TARGET Pin::Pin)
  add_library(Pin::Pin INTERFACE IMPORTED)
  target_include_directories(Pin::Pin INTERFACE
    "${PIN_ROOT}/source/include/pin" "${PIN_ROOT}/extras/components/include"
    "${PIN_ROOT}/extras/crt/include" "${PIN_ROOT}/extras/xed-intel64/include/xed")
  target_compile_definitions(Pin::Pin INTERFACE TARGET_IA32E HOST_IA32E TARGET_LINUX)
  target_compile_options(Pin::Pin INTERFACE -fno-stack-protector -fno-semantic-interposition)
  target_link_options(Pin::Pin INTERFACE
    "LINKER:-Bsymbolic,--as-needed,--version-script=${PIN_ROOT}/source/include/pin/pintool.ver")
  target_link_libraries(Pin::Pin INTERFACE
    "${PIN_ROOT}/intel64/lib/allocation.o" "${PIN_ROOT}/extras/xed-intel64/lib/libxed.so")
endif()

function(add_pintool name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "")
  target_link_libraries(${name} PRIVATE Pin::Pin)
endfunction()
