#include <cstdio>

#include "kernels.h"

int main() {
  int failures = 0;
  for (int count : {0, 1, 255, 256, 100000}) {
    float found = sum_on_card(std::vector<float>(count, 2));
    if (found != 2.0f * count) {
      std::printf("error: %d twos add up to %g\n", count, found);
      failures++;
    }
  }
  return failures;
}
