#include <catch2/catch.hpp>
#include <cstdlib>
#include <string>

static int count_words(const std::string& text) {
    int words = 0;
    for (size_t at = 0; at < text.size(); ++at)
        words += text[at] != ' ' && (at == 0 || text[at - 1] == ' ');
    return words;
}

TEST_CASE("no text", "[fast]") { REQUIRE(count_words("") == 0); }
TEST_CASE("one word", "[fast]") { REQUIRE(count_words("a") == 1); }
TEST_CASE("spaces before, between [and] after", "[fast]") {
    REQUIRE(count_words(" a  b ") == 2);
}
TEST_CASE("a long text", "[slow]") { REQUIRE(count_words(std::string(1 << 20, 'a')) == 1); }

// Set `tags = "[broken]"` in the topology to see these fail.
TEST_CASE("a wrong count", "[.][broken]") { REQUIRE(count_words("a b") == 3); }
TEST_CASE("a crash", "[.][broken]") { std::abort(); }
