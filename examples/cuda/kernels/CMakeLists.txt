cmake_minimum_required(VERSION 3.24)
project(kernels CXX CUDA)

add_library(kernels SHARED sum.cu)
add_executable(test-kernels test_kernels.cpp)
target_link_libraries(test-kernels PRIVATE kernels)

install(TARGETS kernels test-kernels)
install(FILES kernels.h DESTINATION include)
