# Makes the package in the build folder, so that PYTHONPATH=BUILD/python imports it.
set(package ${PROJECT_BINARY_DIR}/python/ferrule)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(ferrule_python NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
set_target_properties(ferrule_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_options(ferrule_python PRIVATE ${FERRULE_WARNINGS})
target_link_libraries(ferrule_python PRIVATE ferrule_api ferrule_profile_import ferrule_profile_render)
# The host process may hold other copies of the libraries that are linked in.
target_link_options(ferrule_python PRIVATE LINKER:--exclude-libs,ALL)

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ferrule ferrule/*.py ferrule/*.pyi ferrule/py.typed)
foreach(file IN LISTS files)
  configure_file(ferrule/${file} ${package}/${file} COPYONLY)
endforeach()

if(SKBUILD)
  install(TARGETS ferrule_python LIBRARY DESTINATION ferrule)
endif()
