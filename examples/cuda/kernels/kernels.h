#pragma once

#include <vector>

// Adds the numbers on the first card. Throws std::runtime_error if CUDA fails.
float sum_on_card(const std::vector<float>& numbers);
