#include <kernels.h>

#include <cstdio>
#include <cstdlib>

int main(int count, char** words) {
  if (count < 2) {
    std::fputs("usage: mean NUMBER...\n", stderr);
    return 2;
  }
  std::vector<float> numbers;
  for (int i = 1; i < count; i++) numbers.push_back(std::atof(words[i]));
  std::printf("%g\n", sum_on_card(numbers) / numbers.size());
}
