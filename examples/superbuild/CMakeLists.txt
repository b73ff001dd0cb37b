# A CMake super-build to try `rock init` on: five libraries in three build systems, and a program,
# all installed into one prefix. See docs/how-to/migrating.md.
cmake_minimum_required(VERSION 3.24)
project(SuperBuild NONE)
include(ExternalProject)

set(MIRROR "" CACHE STRING "The base URL of a Debian mirror, which has the libraries' releases")
if(NOT MIRROR)
  message(FATAL_ERROR "Give the URL of a Debian mirror with -DMIRROR=...")
endif()
set(pool ${MIRROR}/pool/main)
set(stage ${CMAKE_BINARY_DIR}/stage)

file(WRITE ${CMAKE_BINARY_DIR}/common.cmake "
  set(CMAKE_BUILD_TYPE Debug CACHE STRING \"\")
  set(CMAKE_INSTALL_LIBDIR lib CACHE PATH \"\")
  set(CMAKE_INSTALL_RPATH ${stage}/lib CACHE PATH \"\")
  set(CMAKE_PREFIX_PATH ${stage} CACHE PATH \"\")
")

function(add_cmake_project name)
  cmake_parse_arguments(arg "" "" OPTIONS ${ARGN})
  ExternalProject_Add(${name} ${arg_UNPARSED_ARGUMENTS}
    INSTALL_DIR ${stage}
    CMAKE_ARGS -C ${CMAKE_BINARY_DIR}/common.cmake -DCMAKE_INSTALL_PREFIX=<INSTALL_DIR> ${arg_OPTIONS}
  )
endfunction()

add_cmake_project(zlib
  URL ${pool}/z/zlib/zlib_1.2.13.dfsg.orig.tar.bz2
  URL_MD5 ef268c6fda8701834db2d8322b0ccf4e
  # Debian's archive lacks a file that is listed on every platform.
  PATCH_COMMAND sed -i s,win32/zlib1.rc,,g CMakeLists.txt
)
add_cmake_project(png
  URL ${pool}/libp/libpng1.6/libpng1.6_1.6.39.orig.tar.gz
  URL_HASH SHA256=a00e9d2f2f664186e4202db9299397f851aea71b36a35e74910b8820e380d441
  DEPENDS zlib
  OPTIONS -DZLIB_ROOT=${stage} -DPNG_STATIC=OFF -DPNG_TESTS=OFF -DPNG_EXECUTABLES=OFF
)
add_cmake_project(cjson
  URL ${pool}/c/cjson/cjson_1.7.15.orig.tar.gz
  URL_HASH MD5=921b4bcb401aa604dc632fdb1c8dbdea
  OPTIONS -DENABLE_CJSON_TEST=OFF
)

ExternalProject_Add(ogg
  URL ${pool}/libo/libogg/libogg_1.3.5.orig.tar.xz
  URL_HASH MD5=3178c98341559657a15b185bf5d700a5
  DOWNLOAD_EXTRACT_TIMESTAMP TRUE
  CONFIGURE_COMMAND <SOURCE_DIR>/configure --prefix=${stage} --disable-static
)

find_program(MESON meson REQUIRED)
ExternalProject_Add(fribidi
  URL ${pool}/f/fribidi/fribidi_1.0.8.orig.tar.bz2
  URL_HASH MD5=962c7d8ebaa711d4e306161dbe14aa55
  CONFIGURE_COMMAND ${MESON} setup <BINARY_DIR> <SOURCE_DIR> --prefix ${stage} --libdir lib
                    --buildtype debug -Ddocs=false
  BUILD_COMMAND ninja -C <BINARY_DIR>
  INSTALL_COMMAND ninja -C <BINARY_DIR> install
)

add_cmake_project(app SOURCE_DIR ${CMAKE_SOURCE_DIR}/app BUILD_ALWAYS ON)
add_dependencies(app png cjson ogg fribidi)
