# Makes the shared library libNAME, known as Ferrule::ALIAS, of the folder src/api/PART and all that it uses.
function(ferrule_shared_library target alias name part)
  set(exports ${PROJECT_SOURCE_DIR}/src/api/exports.map)
  add_library(${target} SHARED $<TARGET_OBJECTS:ferrule_api_${part}> $<TARGET_OBJECTS:ferrule_api_running>)
  add_library(Ferrule::${alias} ALIAS ${target})
  target_link_libraries(${target} PRIVATE ferrule_api_${part})
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                 $<INSTALL_INTERFACE:include>)
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports},--gc-sections,--as-needed)
  set_target_properties(
    ${target}
    PROPERTIES OUTPUT_NAME ${name} EXPORT_NAME ${alias} LINK_DEPENDS ${exports} VERSION ${PROJECT_VERSION}
               SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endfunction()

ferrule_shared_library(ferrule_shared ferrule ferrule full)
ferrule_shared_library(ferrule_runtime_shared runtime ferrule_runtime runtime_only)

# The full library, linked statically.
add_library(ferrule_api INTERFACE)
target_link_libraries(ferrule_api INTERFACE ferrule_api_full)
