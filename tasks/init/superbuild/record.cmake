# Replaces ExternalProject's documented functions with ones that record their arguments, and that
# download and build nothing. rock reads the calls of rock_record() from CMake's trace.
include_guard(GLOBAL)
cmake_policy(VERSION 3.20)
# The real module has an include guard, so the project's own include() will not undo this file.
include("${CMAKE_ROOT}/Modules/ExternalProject.cmake")

function(rock_record)
endfunction()

# Records arguments with ASCII 31 before each and ASCII 30 before a keyword. If they hold generator
# expressions, CMake later writes their values to a file.
function(_rock_record_arguments kind name keywords arguments)
  string(ASCII 30 before_keyword)
  string(ASCII 31 before_value)
  set(text "")
  foreach(argument IN LISTS arguments)
    if(argument MATCHES "^(${keywords})$")
      string(APPEND text "${before_keyword}${argument}")
    else()
      string(APPEND text "${before_value}${argument}")
    endif()
  endforeach()
  foreach(tag SOURCE_DIR SOURCE_SUBDIR BINARY_DIR INSTALL_DIR TMP_DIR DOWNLOAD_DIR DOWNLOADED_FILE LOG_DIR)
    get_property(value TARGET "${name}" PROPERTY _EP_${tag})
    string(REPLACE "<${tag}>" "${value}" text "${text}")
  endforeach()
  set(file "")
  if(text MATCHES "[$]<")
    string(SHA1 file "${name}${text}")
    set(file "${CMAKE_BINARY_DIR}/CMakeFiles/rock-${file}.txt")
    file(GENERATE OUTPUT "${file}" CONTENT "${text}")
  endif()
  rock_record("${kind}" "${name}" "${text}" "${file}")
endfunction()

function(ExternalProject_Add name)
  set(keywords
    "PREFIX|(TMP|STAMP|LOG|DOWNLOAD|SOURCE|BINARY|INSTALL)_DIR|SOURCE_SUBDIR|LIST_SEPARATOR"
    "COMMAND|(DOWNLOAD|UPDATE|PATCH|CONFIGURE|CMAKE|BUILD|INSTALL|TEST)_COMMAND"
    "URL|URL_HASH|URL_MD5|DOWNLOAD_(NAME|EXTRACT_TIMESTAMP|NO_EXTRACT|NO_PROGRESS)|TIMEOUT"
    "INACTIVITY_TIMEOUT|HTTP_(USERNAME|PASSWORD|HEADER)|TLS_(VERIFY|VERSION|CAINFO)|NETRC|NETRC_FILE"
    "GIT_[A-Z_]+|SVN_[A-Z_]+|HG_REPOSITORY|HG_TAG|CVS_REPOSITORY|CVS_MODULE|CVS_TAG"
    "CMAKE_GENERATOR|CMAKE_GENERATOR_[A-Z]+|CMAKE_ARGS|CMAKE_CACHE_ARGS|CMAKE_CACHE_DEFAULT_ARGS"
    "UPDATE_DISCONNECTED|CONFIGURE_HANDLED_BY_BUILD|BUILD_IN_SOURCE|BUILD_ALWAYS|[A-Z]+_BYPRODUCTS"
    "[A-Z]+_JOB_SERVER_AWARE|TEST_BEFORE_INSTALL|TEST_AFTER_INSTALL|TEST_EXCLUDE_FROM_MAIN"
    "[A-Z]+_ENVIRONMENT_MODIFICATION"
    "LOG_[A-Z_]+|USES_TERMINAL_[A-Z]+|DEPENDS|EXCLUDE_FROM_ALL|STEP_TARGETS|INDEPENDENT_STEP_TARGETS"
  )
  list(JOIN keywords "|" keywords)
  add_custom_target("${name}")

  # ExternalProject_Get_Property() reads these properties.
  set(keyword "")
  foreach(argument IN LISTS ARGN)
    if(argument MATCHES "^(${keywords})$")
      set(keyword "${argument}")
    elseif(keyword)
      set_property(TARGET "${name}" APPEND PROPERTY _EP_${keyword} "${argument}")
    endif()
  endforeach()
  _rock_set_directories("${name}")
  _rock_record_arguments(project "${name}" "${keywords}" "${ARGN}")

  get_property(steps TARGET "${name}" PROPERTY _EP_STEP_TARGETS)
  get_property(early TARGET "${name}" PROPERTY _EP_INDEPENDENT_STEP_TARGETS)
  get_property(inherited DIRECTORY PROPERTY EP_STEP_TARGETS)
  get_property(inherited_early DIRECTORY PROPERTY EP_INDEPENDENT_STEP_TARGETS)
  ExternalProject_Add_StepTargets("${name}" ${steps} ${early} ${inherited} ${inherited_early})
endfunction()

# The defaults are those of "Directory Options" in ExternalProject's manual.
function(_rock_set_directories name)
  get_property(prefix TARGET "${name}" PROPERTY _EP_PREFIX)
  if(NOT prefix)
    get_property(prefix DIRECTORY PROPERTY EP_PREFIX)
  endif()
  get_property(base DIRECTORY PROPERTY EP_BASE)
  if(NOT prefix AND NOT base)
    set(prefix "${name}-prefix")
  endif()
  set(kinds TMP STAMP DOWNLOAD SOURCE BINARY INSTALL LOG)
  if(prefix)
    set(defaults tmp src/${name}-stamp src src/${name} src/${name}-build . src/${name}-stamp)
    list(TRANSFORM defaults PREPEND "${prefix}/")
  else()
    set(defaults tmp Stamp Download Source Build Install Stamp)
    list(TRANSFORM defaults REPLACE ".+" "${base}/\\0/${name}")
  endif()
  foreach(kind default IN ZIP_LISTS kinds defaults)
    get_property(folder TARGET "${name}" PROPERTY _EP_${kind}_DIR)
    if(NOT folder)
      set(folder "${default}")
    endif()
    get_filename_component(${kind} "${folder}" ABSOLUTE BASE_DIR "${CMAKE_CURRENT_BINARY_DIR}")
  endforeach()
  get_property(subdir TARGET "${name}" PROPERTY _EP_SOURCE_SUBDIR)
  string(REGEX REPLACE "^.+" "/\\0" subdir "${subdir}")
  get_property(in_source TARGET "${name}" PROPERTY _EP_BUILD_IN_SOURCE)
  if(in_source)
    set(BINARY "${SOURCE}${subdir}")
  endif()
  get_property(file TARGET "${name}" PROPERTY _EP_URL)
  get_filename_component(file "${file}" NAME)
  set_property(TARGET "${name}" PROPERTY _EP_DOWNLOADED_FILE "${SOURCE}/${file}")
  set_property(TARGET "${name}" PROPERTY _EP_SOURCE_SUBDIR "${subdir}")
  get_filename_component(parent "${SOURCE}" DIRECTORY)
  foreach(kind IN LISTS kinds)
    set_property(TARGET "${name}" PROPERTY _EP_${kind}_DIR "${${kind}}")
    rock_record(folder "${name}" ${kind} "${${kind}}")
    # The real module creates them all, and some projects rely on that. Of those outside the build
    # directory only the source is created, and rock removes it again.
    cmake_path(IS_PREFIX CMAKE_BINARY_DIR "${${kind}}" is_temporary)
    if(is_temporary)
      file(MAKE_DIRECTORY "${${kind}}")
    elseif(kind STREQUAL "SOURCE" AND NOT EXISTS "${SOURCE}" AND IS_DIRECTORY "${parent}")
      file(MAKE_DIRECTORY "${SOURCE}")
      rock_record(created "${name}" "${SOURCE}" "")
    endif()
  endforeach()
endfunction()

function(ExternalProject_Add_Step name step)
  set(keywords "COMMAND|COMMENT|DEPENDEES|DEPENDERS|DEPENDS|INDEPENDENT|BYPRODUCTS|ALWAYS|LOG")
  string(APPEND keywords "|JOB_SERVER_AWARE|EXCLUDE_FROM_MAIN|WORKING_DIRECTORY|USES_TERMINAL")
  string(APPEND keywords "|ENVIRONMENT_MODIFICATION|NAME_OF_STEP")
  _rock_record_arguments(step "${name}" "${keywords}" "NAME_OF_STEP;${step};${ARGN}")
endfunction()

function(ExternalProject_Add_StepTargets name)
  foreach(step IN LISTS ARGN)
    if(NOT TARGET "${name}-${step}" AND NOT step STREQUAL "NO_DEPENDS")
      add_custom_target("${name}-${step}")
      rock_record(alias "${name}" "${name}-${step}" "")
    endif()
  endforeach()
endfunction()

function(ExternalProject_Add_StepDependencies name step)
  _rock_record_arguments(depends "${name}" DEPENDS "DEPENDS;${ARGN}")
endfunction()
