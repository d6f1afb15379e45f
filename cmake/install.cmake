# What `cmake --install`, CPack and a wheel hold. The command seeks the injection library in ../lib/ferrule.
set(private_libraries lib/ferrule)

# Where the system has Highway only as a shared library, a package carries that in FOLDER, and TARGET finds it
# at FROM_TARGET, a path from its own folder.
function(ferrule_carry_highway target folder from_target)
  get_target_property(kind hwy::hwy TYPE)
  if(FERRULE_PACKAGE AND kind STREQUAL "SHARED_LIBRARY")
    install(FILES $<TARGET_FILE:hwy::hwy> DESTINATION ${folder} RENAME $<TARGET_SONAME_FILE_NAME:hwy::hwy>)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/${from_target})
  endif()
endfunction()

if(SKBUILD)
  install(TARGETS ferrule DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(PROGRAMS src/cli/trtexec/ferrule-trtexec DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(TARGETS ferrule_inject DESTINATION ${SKBUILD_DATA_DIR}/${private_libraries})
  ferrule_carry_highway(ferrule ${SKBUILD_DATA_DIR}/${private_libraries} ../${private_libraries})
  # The module does not know how far it is from the command's folder, so it has a copy of its own.
  ferrule_carry_highway(ferrule_python ferrule .)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS ferrule DESTINATION bin)
install(PROGRAMS src/cli/trtexec/ferrule-trtexec DESTINATION bin)
install(TARGETS ferrule_inject DESTINATION ${private_libraries})
install(TARGETS ferrule_shared ferrule_runtime_shared EXPORT Ferrule)
install(DIRECTORY include/ferrule DESTINATION include)
install(FILES LICENSE THIRD_PARTY_NOTICES DESTINATION share/doc/ferrule)
ferrule_carry_highway(ferrule ${private_libraries} ../${private_libraries})
file(RELATIVE_PATH from_library ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_PREFIX}/${private_libraries})
ferrule_carry_highway(ferrule_shared ${private_libraries} ${from_library})

# The two libraries have no public dependencies, so their targets are the whole package.
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Ferrule)
install(EXPORT Ferrule NAMESPACE Ferrule:: FILE FerruleConfig.cmake DESTINATION ${config_folder})
write_basic_package_version_file(FerruleConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/FerruleConfigVersion.cmake DESTINATION ${config_folder})

if(NOT CMAKE_CROSSCOMPILING)
  set(shells bash zsh fish)
  set(scripts bash-completion/completions/ferrule zsh/vendor-completions/_ferrule
              fish/vendor_completions.d/ferrule.fish)
  foreach(shell script IN ZIP_LISTS shells scripts)
    add_custom_command(OUTPUT completion.${shell} COMMAND ferrule completion ${shell} > completion.${shell}
                       DEPENDS ferrule)
    cmake_path(GET script PARENT_PATH folder)
    cmake_path(GET script FILENAME name)
    install(FILES ${PROJECT_BINARY_DIR}/completion.${shell} DESTINATION share/${folder} RENAME ${name})
  endforeach()
  add_custom_target(ferrule_completions ALL DEPENDS completion.bash completion.zsh completion.fish)
endif()

if(FERRULE_PACKAGE)
  set(CPACK_PACKAGE_NAME ferrule)
  set(CPACK_PACKAGE_FILE_NAME ferrule-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Compiles ONNX models into fast, checked engines for GPUs and CPUs")
  set(CPACK_PACKAGE_DESCRIPTION "The commands, the C++ libraries with their headers, and the profiler.")
  set(CPACK_PACKAGE_CONTACT "The Ferrule maintainers" CACHE STRING "The Maintainer field of the .deb")
  set(CPACK_GENERATOR TGZ)
  find_program(FERRULE_DPKG_SHLIBDEPS dpkg-shlibdeps)
  if(FERRULE_DPKG_SHLIBDEPS)
    list(APPEND CPACK_GENERATOR DEB)
  endif()
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  include(CPack)
endif()
